// The reverse pass. Between nodes a gradient is that of a tensor's values, dense or row-sparse over their
// rows; splits and row numbers are put back on it for each gradient rule and for `grad()`.
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "autograd/tape.h"
#include "base/check.h"
#include "base/interrupt.h"
#include "ops/internal.h"
#include "runtime/fork.h"
#include "sternway/ops.h"

namespace sternway {
namespace {

using detail::TapeNode;
using detail::TensorAccess;
using detail::TensorData;

constexpr std::string_view kOp = "backward";

/// Lets threads that run `backward` at once share leaves.
std::mutex& leaf_mutex() {
  static std::mutex* const instance = [] {
    auto* const fresh = new std::mutex;
    renew_after_fork<TensorData>(*fresh);
    return fresh;
  }();
  return *instance;
}

bool is_sparse(const Tensor& grad) { return grad.layout() == Layout::selected_rows; }

Tensor made_dense(const Tensor& grad) { return is_sparse(grad) ? SelectedRows(grad).to_dense() : grad; }

/// A sum of gradients. Row-sparse terms wait to be joined at the end, so that each is copied once.
class GradientSum {
 public:
  void add_term(const Tensor& grad) {
    if (is_sparse(grad)) return sparse_.push_back(grad);
    dense_ = dense_.defined() ? add(dense_, grad) : grad;
  }

  /// Undefined without terms. Leaves the sum empty, so that it shares nothing with the result.
  Tensor take() {
    Tensor dense = std::exchange(dense_, {});
    if (sparse_.empty()) return dense;
    const Tensor sparse = joined(std::exchange(sparse_, {}));
    return dense.defined() ? add(dense, made_dense(sparse)) : sparse;
  }

 private:
  static Tensor joined(const std::vector<Tensor>& terms) {
    if (terms.size() == 1) return terms.front();
    std::vector<std::int64_t> rows;
    std::vector<Tensor> values;
    for (const Tensor& term : terms) {
      const SelectedRows part(term);
      rows.insert(rows.end(), part.rows().begin(), part.rows().end());
      values.push_back(part.values());
    }
    return SelectedRows(std::move(rows), concat(values), SelectedRows(terms.front()).height());
  }

  Tensor dense_;
  std::vector<Tensor> sparse_;
};

Tensor sum_of(const Tensor& a, const Tensor& b) {
  GradientSum sum;
  sum.add_term(a);
  sum.add_term(b);
  return sum.take();
}

/// Checks that `grad` can be the gradient of `tensor`, and returns it as the gradient of its values.
template <class Describe>
Tensor gradient_of_values(const Tensor& grad, const Tensor& tensor, const Describe& describe) {
  const bool sparse = is_sparse(grad) && tensor.layout() == Layout::dense;
  Dims shape = grad.shape();
  if (sparse) shape[0] = SelectedRows(grad).height();
  if (shape != tensor.shape())
    fail(kOp, describe(), " has shape ", shape, ", but must have ", tensor.shape());
  if (grad.dtype() != tensor.dtype()) {
    fail<TypeError>(kOp, describe(), " is ", grad.dtype(), ", but must be ", tensor.dtype());
  }
  if (sparse) return grad;
  if (grad.layout() != Layout::dense && !detail::same_layout(grad, tensor)) {
    fail(kOp, describe(), " is ", grad.layout(), ", but does not have the splits or rows of its ",
         tensor.layout(), " tensor");
  }
  return detail::values_of(grad);
}

/// `grad` with the layout of `tensor`; only a dense tensor's may stay row-sparse.
Tensor in_layout_of(const Tensor& grad, const Tensor& tensor, bool may_stay_sparse) {
  if (may_stay_sparse && tensor.layout() == Layout::dense) return grad;
  return detail::with_layout_of(made_dense(grad), tensor);
}

template <class Rule>
void check_unchanged(const TapeNode& node, const TapeNode::Saved& saved, const std::vector<Rule>& rules) {
  for (std::size_t i = 0; i < saved.elements.size(); ++i) {
    if (!saved.elements[i] || !saved.elements[i]->was_overwritten()) continue;
    fail(kOp, node.definition->name, " saved its ", detail::rule_at(rules, i).name,
         " for the gradient, but that tensor was modified in place afterwards");
  }
}

/// A leaf's gradient must be its own, since a caller may change it or the tensor that it came from.
Tensor unshared(const Tensor& grad) {
  const auto& data = TensorAccess::data(grad);
  const bool own =
      data.use_count() == 1 && data->storage.use_count() == 1 && data->storage->allocator != nullptr;
  return own && !grad.requires_grad() ? grad : assign(grad);
}

/// Under `create_graph`, puts the values that a gradient rule reads back where they were on the tape.
void attach_saved(const std::shared_ptr<TapeNode>& node, TensorArray& inputs, TensorArray& outputs) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (node->inputs.elements[i]) inputs[i] = detail::attached(inputs[i], node->edges[i]);
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (node->outputs.elements[i])
      outputs[i] =
          detail::attached(outputs[i], {.leaf = {}, .node = node, .output_index = static_cast<int>(i)});
  }
}

/// Under `create_graph`, a rule that wrote its results by hand has left them off the tape, where they would
/// pass for constants. This makes a derivative of them an error instead.
void mark_unrecorded(const Backward& call) {
  static const auto* const by_hand = new OperatorDefinition{.name = "a gradient that its rule wrote by hand",
                                                            .inputs = {{.name = "sources", .repeated = true}},
                                                            .outputs = {{.name = "grad"}}};
  TensorArray sources;
  for (const auto list : {call.inputs, call.outputs, call.output_grads})
    sources.insert(sources.end(), list.begin(), list.end());
  for (Tensor& grad : call.input_grads) {
    if (!grad.defined() || grad.requires_grad() || grad.numel() == 0) continue;
    if (const auto node = detail::begin_node(*by_hand, sources, {}))
      detail::finish_node(node, {&(grad = grad.detach()), 1});
  }
}

class ReversePass {
 public:
  void send(const TapeNode::Edge& edge, const Tensor& grad) {
    if (const auto leaf = edge.leaf.lock()) leaves_[leaf].add_term(grad);
    if (!edge.node) return;
    Pending& pending = nodes_[edge.node->order];
    pending.node = edge.node;
    pending.grads.resize(edge.node->outputs.shapes.size());
    pending.grads[static_cast<std::size_t>(edge.output_index)].add_term(grad);
  }

  void run() {
    while (!nodes_.empty()) differentiate(std::move(nodes_.extract(nodes_.begin()).mapped()));
    std::vector<std::pair<TensorData*, Tensor>> totals;
    totals.reserve(leaves_.size());
    for (auto& [leaf, sum] : leaves_) totals.emplace_back(leaf.get(), sum.take());
    // Every sum is made before any is stored, so a failure leaves all gradients as they were.
    const InterruptScope held_off(nullptr);
    const std::lock_guard lock(leaf_mutex());
    for (auto& [leaf, grad] : totals) grad = leaf->grad.defined() ? sum_of(leaf->grad, grad) : unshared(grad);
    for (auto& [leaf, grad] : totals) std::swap(leaf->grad, grad);
  }

 private:
  struct Pending {
    std::shared_ptr<TapeNode> node;
    std::vector<GradientSum> grads;
  };

  void differentiate(Pending pending) {
    const TapeNode& node = *pending.node;
    const OperatorDefinition& definition = *node.definition;
    if (definition.gradient == nullptr) {
      fail(kOp, definition.name, " has no gradient",
           definition.name.ends_with("_grad") ? ", so this second derivative is not supported" : "");
    }
    check_unchanged(node, node.inputs, definition.inputs);
    check_unchanged(node, node.outputs, definition.outputs);
    std::vector<Tensor> output_grads;
    for (std::size_t i = 0; i < pending.grads.size(); ++i) {
      Tensor& grad = output_grads.emplace_back(pending.grads[i].take());
      if (grad.defined())
        grad = in_layout_of(grad, node.outputs.shapes[i], definition.takes_sparse_gradients);
    }

    std::vector<bool> needed;
    for (const auto& edge : node.edges) needed.push_back(edge.leads_anywhere());
    std::vector<Tensor> input_grads(needed.size());
    TensorArray inputs = node.inputs.tensors();
    TensorArray outputs = node.outputs.tensors();
    if (detail::is_recording()) attach_saved(pending.node, inputs, outputs);
    const Backward call{inputs, outputs, output_grads, node.attributes, needed, input_grads};
    definition.gradient(call);
    if (detail::is_recording()) mark_unrecorded(call);

    for (std::size_t i = 0; i < needed.size(); ++i) {
      if (!needed[i] || !input_grads[i].defined()) continue;
      send(node.edges[i], gradient_of_values(input_grads[i], node.inputs.shapes[i], [&] {
             return join("the gradient of ", definition.name, " for ",
                         detail::rule_at(definition.inputs, i).name);
           }));
    }
  }

  // The latest call first: by then everything that used its results has sent its share.
  std::map<std::uint64_t, Pending, std::greater<>> nodes_;
  std::map<std::shared_ptr<TensorData>, GradientSum> leaves_;
};

}  // namespace

void Tensor::backward(const Tensor& grad, bool create_graph) const {
  if (!requires_grad()) {
    fail(kOp, "this tensor depends on none that requires a gradient; a gradient does only ",
         "after backward with create_graph");
  }
  if (grad.defined() && grad.device() != device())
    fail(kOp, "grad is on ", grad.device(), ", but must be on ", device());
  const NoGradScope not_recorded;
  std::optional<detail::RecordingScope> recorded;
  if (create_graph) recorded.emplace();
  const TapeNode::Edge root = detail::edge_to(*this);
  ReversePass pass;
  Tensor seed = grad.defined() ? gradient_of_values(grad, *this, [] { return "grad"; })
                               : filled("backward", shape(), dtype(), device(), 1);
  // Then every gradient that operators compute is on the tape, which `mark_unrecorded` relies on.
  if (create_graph && !seed.requires_grad()) seed = seed.detach().set_requires_grad();
  pass.send(root, seed);
  pass.run();
}

Tensor Tensor::grad() const {
  view();  // throws if undefined
  std::unique_lock lock(leaf_mutex());
  const Tensor sum = data_->grad;
  lock.unlock();
  return sum.defined() ? in_layout_of(sum, *this, true) : Tensor();
}

void Tensor::clear_grad() const {
  view();  // throws if undefined
  Tensor dropped;
  const std::lock_guard lock(leaf_mutex());
  std::swap(data_->grad, dropped);
}

}  // namespace sternway
