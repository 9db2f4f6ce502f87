// concat, and the two cuts that undo it: its gradient and split.
#include "base/host_memory.h"
#include "ops/builtin.h"

namespace sternway {
namespace {

int checked_join_axis(std::string_view op, const char* name, const Tensor& first, int64_t axis) {
  if (!first.defined()) fail(op, name, " is missing");
  if (first.rank() == 0) fail(op, name, " is 0-D, but needs at least one axis");
  return checked_axis(op, axis, first.shape());
}

int checked_join_axis(std::string_view op, const TensorArray& xs, int64_t axis) {
  if (xs.empty()) fail(op, "xs is empty, but must hold at least one tensor");
  return checked_join_axis(op, "xs[0]", xs[0], axis);
}

Tensor joined_splits(std::string_view op, std::span<const Tensor> xs, const Tensor& values) {
  RowSplits joined(Ragged(xs[0]).row_splits().size(), {0});
  for (std::size_t i = 0; i < xs.size(); ++i) {
    const Ragged piece(xs[i]);
    const RowSplits& splits = piece.row_splits();
    if (splits.size() != joined.size()) {
      fail(op, "xs[", i, "] has ", splits.size(), " levels of splits, but xs[0] has ", joined.size());
    }
    for (std::size_t level = 0; level < joined.size(); ++level) {
      const int64_t start = joined[level].back();
      for (std::size_t j = 1; j < splits[level].size(); ++j)
        joined[level].push_back(start + splits[level][j]);
    }
  }
  return Ragged(values, std::move(joined));
}

Tensor joined_rows(std::string_view op, std::span<const Tensor> xs, const Tensor& values) {
  std::vector<int64_t> rows;
  int64_t height = 0;
  for (const Tensor& x : xs) {
    const SelectedRows piece(x);
    const int64_t start = height;
    height = checked_size(op, 1, height, piece.height());
    for (const int64_t row : piece.rows()) rows.push_back(start + row);
  }
  return SelectedRows(std::move(rows), values, height);
}

OutputSpec joined_spec(std::string_view op, std::span<const Tensor> xs, int axis) {
  const Tensor& first = xs[0];
  OutputSpec spec = like(first);
  for (std::size_t i = 1; i < xs.size(); ++i) {
    const View& piece = xs[i].view();
    if (piece.dtype != spec.dtype || xs[i].layout() != first.layout()) {
      fail<TypeError>(op, "xs[", i, "] is ", xs[i].layout(), ' ', piece.dtype, ", but xs[0] is ",
                      first.layout(), ' ', spec.dtype, "; inputs must agree in layout and dtype");
    }
    if (piece.rank() != first.rank() || with_extent(piece.shape, axis, spec.shape[axis]) != spec.shape) {
      fail(op, "xs[", i, "] has shape ", piece.shape, ", but xs[0] has shape ", first.shape(),
           "; they may differ only on axis ", axis);
    }
    if (axis != 0 && !detail::same_layout(xs[i], first)) {
      fail(op, "xs[", i, "] has other splits or rows than xs[0], so they cannot be joined on axis ", axis);
    }
    spec.shape[axis] = checked_size(op, 1, spec.shape[axis], piece.shape[axis]);
  }
  if (axis == 0 && first.layout() != Layout::dense) {
    const Tensor values = Tensor::empty(spec.shape, spec.dtype, kMeta);
    spec.layout_of =
        first.layout() == Layout::ragged ? joined_splits(op, xs, values) : joined_rows(op, xs, values);
  }
  return spec;
}

void infer_concat(const Inference& call) {
  call.outputs[0] = joined_spec(call.op, call.inputs, call.attributes.as<JoinAttributes>().axis);
}

void infer_concat_grad(const Inference& call) {
  const auto xs = call.inputs.subspan(1);
  const auto& attributes = call.attributes.as<JoinAttributes>();
  check_matches(call.op, "out_grad", call.inputs[0], "concat(xs)", joined_spec(call.op, xs, attributes.axis));
  if (!attributes.needed.empty() && attributes.needed.size() != xs.size()) {
    fail(call.op, "needed has ", attributes.needed.size(), " flags, but there are ", xs.size(), " inputs");
  }
  for (std::size_t i = 0; i < xs.size(); ++i) {
    call.outputs[i] = like(xs[i]);
    call.outputs[i].needed = attributes.needed.empty() || attributes.needed[i];
  }
}

void infer_split(const Inference& call) {
  const Tensor& x = call.inputs[0];
  const auto& attributes = call.attributes.as<JoinAttributes>();
  if (attributes.axis == 0 && x.layout() != Layout::dense) {
    fail(call.op, "axis is 0, but the rows of a ", x.layout(),
         " input cannot be cut; use another axis, or pass its values");
  }
  for (std::size_t i = 0; i < call.outputs.size(); ++i) {
    call.outputs[i] = like(x);
    call.outputs[i].shape[attributes.axis] = attributes.sections[i];
  }
}

void concat_gradient(const Backward& call) {
  const TensorArray grads = concat_grad({call.inputs.begin(), call.inputs.end()}, call.output_grads[0],
                                        call.attributes.as<JoinAttributes>().axis, call.needed);
  std::copy(grads.begin(), grads.end(), call.input_grads.begin());
}

void split_gradient(const Backward& call) {
  const auto& grads = call.output_grads;
  const Device device =
      std::find_if(grads.begin(), grads.end(), [](auto& grad) { return grad.defined(); })->device();
  TensorArray pieces;
  for (std::size_t i = 0; i < grads.size(); ++i) {
    const Tensor& piece = call.outputs[i];
    pieces.push_back(grads[i].defined() ? detail::values_of(grads[i])
                                        : Tensor::zeros(piece.shape(), piece.dtype(), device));
  }
  call.input_grads[0] = concat(pieces, call.attributes.as<JoinAttributes>().axis);
}

/// `sections` with its -1, if any, replaced by what the others leave of `extent`.
std::vector<int64_t> resolved_sections(std::vector<int64_t> sections, int64_t extent, int axis) {
  if (sections.empty()) fail("split", "sections is empty, but must hold at least one extent");
  int64_t* open = nullptr;
  int64_t total = 0;
  for (std::size_t i = 0; i < sections.size(); ++i) {
    if (sections[i] == -1 && open == nullptr) {
      open = &sections[i];
    } else if (sections[i] < 0 || __builtin_add_overflow(total, sections[i], &total)) {
      fail("split", "sections[", i, "] is ", sections[i], ", but must be from 0 to ", extent,
           "; only one may be -1");
    }
  }
  if (open != nullptr ? total > extent : total != extent) {
    fail("split", "sections add up to ", total, ", but axis ", axis, " of x has extent ", extent);
  }
  if (open != nullptr) *open = extent - total;
  return sections;
}

Tensor concat_on(const TensorArray& xs, int64_t axis, const Tensor& out) {
  static const Operator op = find_operator("concat");
  Tensor result = out;
  op.apply(xs, Attributes(JoinAttributes{checked_join_axis("concat", xs, axis)}), {&result, 1});
  return result;
}

}  // namespace

void define_cast(Registry& registry);
void define_assign(Registry& registry);

void define_copy(Registry& registry) {
  define(registry, {.name = "concat",
                    .summary = "Joins tensors along an axis.",
                    .inputs = {{.name = "xs", .repeated = true}},
                    .outputs = {{.name = "out"}},
                    .attributes = {"axis"},
                    .infer = infer_concat,
                    .gradient = concat_gradient});
  define(registry, {.name = "concat_grad",
                    .summary = "The gradients of concat.",
                    .inputs = {{.name = "out_grad"}, {.name = "xs", .shape_only = true, .repeated = true}},
                    .outputs = {{.name = "x_grads", .repeated = true}},
                    .attributes = {"axis", "needed"},
                    .infer = infer_concat_grad});
  define(registry, {.name = "split",
                    .summary = "Cuts a tensor into pieces along an axis.",
                    .inputs = {{.name = "x"}},
                    .outputs = {{.name = "pieces", .repeated = true}},
                    .attributes = {"num_or_sections", "axis"},
                    .infer = infer_split,
                    .gradient = split_gradient});
  define_cast(registry);
  define_assign(registry);
}

Tensor concat(const TensorArray& xs, int axis, const Tensor& out) { return concat_on(xs, axis, out); }

Tensor concat(const TensorArray& xs, const Tensor& axis, const Tensor& out) {
  if (axis.dtype() != DType::int32 && axis.dtype() != DType::int64) {
    fail<TypeError>("concat", "axis has dtype ", axis.dtype(), ", but must be int32 or int64");
  }
  if (axis.numel() != 1) fail("concat", "axis has shape ", axis.shape(), ", but must hold one element");
  return concat_on(xs, axis.to_vector<int64_t>()[0], out);
}

TensorArray concat_grad(const TensorArray& xs, const Tensor& y_grad, int axis,
                        const std::vector<bool>& needed) {
  static const Operator op = find_operator("concat_grad");
  const JoinAttributes attributes{.axis = checked_join_axis("concat_grad", xs, axis), .needed = needed};
  TensorArray inputs{y_grad};
  inputs.insert(inputs.end(), xs.begin(), xs.end());
  TensorArray grads(xs.size());
  op.apply(inputs, Attributes(attributes), grads);
  return grads;
}

TensorArray split(const Tensor& x, const std::vector<int64_t>& sections, int axis, TensorArray out) {
  static const Operator op = find_operator("split");
  const int from_front = checked_join_axis("split", "x", x, axis);
  const JoinAttributes attributes{from_front, resolved_sections(sections, x.shape()[from_front], from_front)};
  if (!out.empty() && out.size() != sections.size()) {
    fail("split", "out holds ", out.size(), " tensors, but there are ", sections.size(), " pieces");
  }
  out.resize(sections.size());
  op.apply({&x, 1}, Attributes(attributes), out);
  return out;
}

TensorArray split(const Tensor& x, int64_t count, int axis, TensorArray out) try {
  // Any count divides an empty axis, but each piece still takes memory.
  constexpr int64_t kMostEmptyPieces = 1 << 20;
  const int from_front = checked_join_axis("split", "x", x, axis);
  const int64_t extent = x.shape()[from_front];
  if (count <= 0 || extent % count != 0 || count > std::max(x.numel(), kMostEmptyPieces)) {
    fail("split", "num_or_sections is ", count, ", but axis ", from_front, " of x (shape ", x.shape(),
         ") cannot be cut into that many equal pieces");
  }
  return split(x, std::vector<int64_t>(static_cast<std::size_t>(count), extent / count), axis,
               std::move(out));
} catch (...) {
  rethrow_naming_memory("split");
}

}  // namespace sternway
