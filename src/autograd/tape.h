#pragma once

#include <memory>
#include <span>
#include <vector>

#include "autograd/saved_tensor.h"
#include "sternway/operator.h"
#include "tensor/tensor_data.h"

namespace sternway::detail {

/// One recorded call. Its results keep it alive, and it keeps alive the calls that made its inputs.
struct TapeNode {
  /// Where an input's gradient goes: to a leaf, to an output of an earlier call, or nowhere.
  struct Edge {
    /// Weak, since under `create_graph` a leaf owns its gradient, whose calls lead back here.
    std::weak_ptr<TensorData> leaf;
    std::shared_ptr<TapeNode> node;
    int output_index = 0;

    bool leads_anywhere() const { return node || !leaf.expired(); }
  };

  struct Saved {
    /// The tensors as a gradient rule gets them: `kMeta` where the elements are not needed.
    std::vector<Tensor> tensors() const;

    /// `kMeta` stand-ins for all of them.
    std::vector<Tensor> shapes;
    /// Null where the elements are not needed.
    std::vector<std::shared_ptr<SavedTensor>> elements;
  };

  TapeNode() = default;
  TapeNode(const TapeNode&) = delete;
  TapeNode& operator=(const TapeNode&) = delete;
  ~TapeNode();

  const OperatorDefinition* definition = nullptr;
  Attributes attributes;
  /// Larger than that of every node that this one depends on.
  std::uint64_t order = 0;
  std::vector<Edge> edges;
  Saved inputs;
  Saved outputs;
};

/// The rule for argument `index`; a repeated last rule serves all the rest.
template <class Rule>
const Rule& rule_at(const std::vector<Rule>& rules, std::size_t index) {
  return rules[std::min(index, rules.size() - 1)];
}

TapeNode::Edge edge_to(const Tensor& tensor);

/// False inside a `NoGradScope`.
bool is_recording();

/// While one lives, this thread records whatever the scopes around it say.
class RecordingScope {
 public:
  RecordingScope();

 private:
  NoGradScope restores_;
};

/// The node for a call that is about to run, or null if no input needs a gradient.
std::shared_ptr<TapeNode> begin_node(const OperatorDefinition& definition, std::span<const Tensor> inputs,
                                     const Attributes& attributes);

/// Makes the written `outputs` the results of `node`.
void finish_node(const std::shared_ptr<TapeNode>& node, std::span<const Tensor> outputs);

/// The elements of `saved` as a tensor whose gradient goes along `edge`.
Tensor attached(const Tensor& saved, const TapeNode::Edge& edge);

/// The gradient rule of a function of one tensor that has no kernel of its own, and so is not in the
/// registry.
class UnaryRule {
 public:
  UnaryRule(std::string_view name, void (*gradient)(const Backward&), bool takes_sparse_gradients = false);

  /// `result`, which was made from `x` off the tape, and is now on it if `x` needs a gradient.
  Tensor recorded(const Tensor& x, const Attributes& attributes, Tensor result) const;

 private:
  /// Never freed, since a node may outlive a static rule.
  const OperatorDefinition* definition_;
};

}  // namespace sternway::detail
