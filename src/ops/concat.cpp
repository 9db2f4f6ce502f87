// concat, and the two cuts that undo it: its gradient and split.
#include <utility>

#include "ops/builtin.h"

namespace sternway {
namespace {

int checked_join_axis(std::string_view op, const char* name, const Tensor& first,
                      const Attributes& attributes) {
  if (!first.defined()) fail(op, name, " is missing");
  if (first.rank() == 0) fail(op, name, " is 0-D, but needs at least one axis");
  return checked_axis(op, attributes.as<JoinAttributes>().axis, first.shape());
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

OutputSpec joined_spec(std::string_view op, std::span<const Tensor> xs, const Attributes& attributes) {
  const Tensor& first = xs[0];
  const int axis = checked_join_axis(op, "xs[0]", first, attributes);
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
  call.outputs[0] = joined_spec(call.op, call.inputs, call.attributes);
}

std::size_t count_concat_grads(std::span<const Tensor> inputs, const Attributes& /*attributes*/) {
  return inputs.size() - 1;
}

void infer_concat_grad(const Inference& call) {
  const auto xs = call.inputs.subspan(1);
  const auto& needed = call.attributes.as<JoinAttributes>().needed;
  if (needed && needed->size() != xs.size()) {
    fail(call.op, "needed has ", needed->size(), " flags, but there are ", xs.size(), " inputs");
  }
  check_matches(call.op, "out_grad", call.inputs[0], "concat(xs)", joined_spec(call.op, xs, call.attributes));
  for (std::size_t i = 0; i < xs.size(); ++i) {
    call.outputs[i] = like(xs[i]);
    call.outputs[i].needed = !needed || (*needed)[i];
  }
}

std::size_t count_pieces(std::span<const Tensor> inputs, const Attributes& attributes) {
  // Any count divides an empty axis, but each piece still takes memory.
  constexpr int64_t kMostEmptyPieces = 1 << 20;
  const Tensor& x = inputs[0];
  const int axis = checked_join_axis("split", "x", x, attributes);
  const IntegerOrList& sections = attributes.as<JoinAttributes>().sections;
  if (const auto* extents = std::get_if<std::vector<int64_t>>(&sections)) {
    if (extents->empty()) fail("split", "sections is empty, but must hold at least one extent");
    return extents->size();
  }
  const int64_t count = std::get<int64_t>(sections);
  if (count <= 0 || x.shape()[axis] % count != 0 || count > std::max(x.numel(), kMostEmptyPieces)) {
    fail("split", "num_or_sections is ", count, ", but axis ", axis, " of x (shape ", x.shape(),
         ") cannot be cut into that many equal pieces");
  }
  return static_cast<std::size_t>(count);
}

/// `sections` with its -1, if any, replaced by what the others leave of `extent`.
std::vector<int64_t> resolved_sections(std::vector<int64_t> sections, int64_t extent, int axis) {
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

void infer_split(const Inference& call) {
  const Tensor& x = call.inputs[0];
  const int axis = checked_join_axis(call.op, "x", x, call.attributes);
  const int64_t extent = x.shape()[axis];
  const auto* given = std::get_if<std::vector<int64_t>>(&call.attributes.as<JoinAttributes>().sections);
  const auto sections = given != nullptr ? resolved_sections(*given, extent, axis) : std::vector<int64_t>();
  if (axis == 0 && x.layout() != Layout::dense) {
    fail(call.op, "axis is 0, but the rows of a ", x.layout(),
         " input cannot be cut; use another axis, or pass its values");
  }
  for (std::size_t i = 0; i < call.outputs.size(); ++i) {
    call.outputs[i] = like(x);
    call.outputs[i].shape[axis] = given != nullptr ? sections[i] : extent / std::ssize(call.outputs);
  }
}

void concat_gradient(const Backward& call) {
  const TensorArray grads = concat_grad({call.inputs.begin(), call.inputs.end()}, call.output_grads[0],
                                        call.attributes.as<JoinAttributes>().axis, call.needed);
  std::copy(grads.begin(), grads.end(), call.input_grads.begin());
}

/// Of `split`, and of `concat_grad`, which also cuts its first input.
void split_gradient(const Backward& call) {
  const auto& grads = call.output_grads;
  const Device device =
      std::find_if(grads.begin(), grads.end(), [](auto& grad) { return grad.defined(); })->device();
  TensorArray pieces;
  for (std::size_t i = 0; i < grads.size(); ++i) {
    const Tensor& piece =
        call.outputs[i].defined() ? call.outputs[i] : call.inputs[i + 1];  // if not `needed`
    pieces.push_back(grads[i].defined() ? detail::values_of(grads[i])
                                        : Tensor::zeros(piece.shape(), piece.dtype(), device));
  }
  call.input_grads[0] = concat(pieces, call.attributes.as<JoinAttributes>().axis);
}

TensorArray split_by(const Tensor& x, const JoinAttributes& attributes, TensorArray out) {
  static const Operator op = find_operator("split");
  return op.results({&x, 1}, Attributes(attributes), std::move(out));
}

}  // namespace

void define_cast(Registry& registry);
void define_assign(Registry& registry);

void define_copy(Registry& registry) {
  const AttributeRule axis{.name = "axis", .field = member<&JoinAttributes::axis>, .may_be_array = true};
  define(registry, {.name = "concat",
                    .summary = "Joins tensors along `axis`, which may be a one-element tensor.",
                    .inputs = {{.name = "xs", .repeated = true}},
                    .outputs = {{.name = "out", .layout = ResultLayout::of_input}},
                    .infer = infer_concat,
                    .gradient = concat_gradient,
                    .attribute_rules = {axis}});
  define(registry,
         {.name = "concat_grad",
          .summary = "One gradient per input of `concat`; None where not `needed`.",
          .inputs = {{.name = "out_grad", .kind = InputKind::gradient},
                     {.name = "xs", .shape_only = true, .repeated = true}},
          .outputs = {{.name = "x_grads", .repeated = true}},
          .infer = infer_concat_grad,
          .gradient = split_gradient,
          .attribute_rules =
              {axis, {.name = "needed", .field = member<&JoinAttributes::needed>, .keyword_only = true}},
          .count_outputs = count_concat_grads});
  define(registry, {.name = "split",
                    .summary = "Copies `x` into a number of equal pieces, or into pieces of given extents.",
                    .inputs = {{.name = "x"}},
                    .outputs = {{.name = "pieces", .repeated = true}},
                    .infer = infer_split,
                    .gradient = split_gradient,
                    .attribute_rules = {{.name = "num_or_sections",
                                         .field = member<&JoinAttributes::sections>,
                                         .required = true},
                                        axis},
                    .count_outputs = count_pieces,
                    .details = "One of the extents may be -1 for the rest."});
  define_cast(registry);
  define_assign(registry);
}

Tensor concat(const TensorArray& xs, int axis, const Tensor& out) {
  static const Operator op = find_operator("concat");
  Tensor result = out;
  op.apply(xs, Attributes(JoinAttributes{axis}), {&result, 1});
  return result;
}

Tensor concat(const TensorArray& xs, const Tensor& axis, const Tensor& out) {
  if (axis.dtype() != DType::int32 && axis.dtype() != DType::int64) {
    fail<TypeError>("concat", "axis has dtype ", axis.dtype(), ", but must be int32 or int64");
  }
  if (axis.numel() != 1) fail("concat", "axis has shape ", axis.shape(), ", but must hold one element");
  const int64_t value = axis.to_vector<int64_t>()[0];
  if (!std::in_range<int>(value)) fail("concat", "axis is ", value, ", but must fit in 32 bits");
  return concat(xs, static_cast<int>(value), out);
}

TensorArray concat_grad(const TensorArray& xs, const Tensor& y_grad, int axis,
                        const std::vector<bool>& needed) {
  static const Operator op = find_operator("concat_grad");
  JoinAttributes attributes{axis};
  if (!needed.empty()) attributes.needed = needed;
  TensorArray inputs{y_grad};
  inputs.insert(inputs.end(), xs.begin(), xs.end());
  return op.results(inputs, Attributes(attributes));
}

TensorArray split(const Tensor& x, const std::vector<int64_t>& sections, int axis, TensorArray out) {
  return split_by(x, {axis, sections}, std::move(out));
}

TensorArray split(const Tensor& x, int64_t count, int axis, TensorArray out) {
  return split_by(x, {axis, count}, std::move(out));
}

}  // namespace sternway
