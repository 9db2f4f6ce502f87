#include "autograd/tape.h"

#include <atomic>

namespace sternway {
namespace {

thread_local bool recording = true;

void save(detail::TapeNode::Saved& saved, const Tensor& tensor, bool elements_needed) {
  saved.shapes.push_back(detail::meta_like(tensor));
  saved.elements.push_back(elements_needed && tensor.defined() ? detail::SavedTensor::of(tensor) : nullptr);
}

}  // namespace

NoGradScope::NoGradScope() : was_recording_(recording) { recording = false; }

NoGradScope::~NoGradScope() { recording = was_recording_; }

namespace detail {

std::vector<Tensor> TapeNode::Saved::tensors() const {
  std::vector<Tensor> all = shapes;
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (elements[i]) all[i] = elements[i]->get();
  }
  return all;
}

TapeNode::~TapeNode() {
  // Left to their destructors, the nodes of a long chain would nest deeply enough to overflow the stack.
  std::vector<Edge> pending = std::move(edges);
  while (!pending.empty()) {
    const std::shared_ptr<TapeNode> node = std::move(pending.back().node);
    pending.pop_back();
    if (node.use_count() != 1) continue;
    for (Edge& edge : node->edges) pending.push_back(std::move(edge));
    node->edges.clear();
  }
}

TapeNode::Edge edge_to(const Tensor& tensor) {
  if (!tensor.defined()) return {};
  const auto& data = TensorAccess::data(tensor);
  return {data->is_leaf ? data : nullptr, data->node, data->output_index};
}

bool is_recording() { return recording; }

RecordingScope::RecordingScope() { recording = true; }

std::shared_ptr<TapeNode> begin_node(const OperatorDefinition& definition, std::span<const Tensor> inputs,
                                     const Attributes& attributes) {
  const auto differentiated = [&](std::size_t i) {
    return inputs[i].defined() && inputs[i].requires_grad() && !rule_at(definition.inputs, i).shape_only;
  };
  bool wanted = false;
  for (std::size_t i = 0; i < inputs.size(); ++i) wanted = wanted || differentiated(i);
  if (!wanted || !recording) return nullptr;

  static std::atomic<std::uint64_t> recorded{0};
  auto node = std::make_shared<TapeNode>();
  node->definition = &definition;
  node->attributes = attributes.owned();
  node->order = ++recorded;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    node->edges.push_back(differentiated(i) ? edge_to(inputs[i]) : TapeNode::Edge());
    save(node->inputs, inputs[i], rule_at(definition.inputs, i).saved);
  }
  return node;
}

void finish_node(const std::shared_ptr<TapeNode>& node, std::span<const Tensor> outputs) {
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    save(node->outputs, outputs[i], rule_at(node->definition->outputs, i).saved);
    if (!outputs[i].defined() || !is_differentiable(outputs[i].dtype())) continue;
    TensorData& data = *TensorAccess::data(outputs[i]);
    data.node = node;
    data.output_index = static_cast<int>(i);
  }
}

Tensor attached(const Tensor& saved, const TapeNode::Edge& edge) {
  if (!saved.defined() || !edge.leads_anywhere() || !is_differentiable(saved.dtype())) return saved;
  static const UnaryRule identity(
      "saved", [](const Backward& call) { call.input_grads[0] = call.output_grads[0]; }, true);
  // A node of its own, since the leaf may hold other elements by now, or none that were saved.
  Tensor result = identity.recorded(saved.detach().set_requires_grad(), {}, saved.detach());
  TensorAccess::data(result)->node->edges[0] = edge;
  return result;
}

UnaryRule::UnaryRule(std::string_view name, void (*gradient)(const Backward&), bool takes_sparse_gradients)
    : definition_(new OperatorDefinition{.name = std::string(name),
                                         .inputs = {{.name = "x"}},
                                         .outputs = {{.name = "out"}},
                                         .gradient = gradient,
                                         .takes_sparse_gradients = takes_sparse_gradients}) {}

Tensor UnaryRule::recorded(const Tensor& x, const Attributes& attributes, Tensor result) const {
  if (const auto node = begin_node(*definition_, {&x, 1}, attributes)) finish_node(node, {&result, 1});
  return result;
}

}  // namespace detail
}  // namespace sternway
