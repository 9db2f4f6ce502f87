#include "operands.h"

#include <cstring>
#include <numeric>

namespace sternway::fuzz {
namespace {

constexpr int64_t kMostElements = 40'000;

/// In floating point, since it may overflow.
double count_of(const Dims& shape) {
  return std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies<double>());
}

}  // namespace

Operands::Operands(std::span<const std::uint8_t> bytes, std::uint8_t poison)
    : Choices(bytes), poison_(poison) {}

Dims Operands::shape(int rank) {
  Dims result;
  while (result.size() < rank) result.push_back(extent());
  const bool holds_nothing = on_meta_ || count_of(result) == 0;
  for (int axis = 0; axis < rank; ++axis) {
    if (holds_nothing && result[axis] > 0 && one_in(4)) result[axis] = extreme();
  }
  for (int axis = static_cast<int>(below(rank)); !on_meta_ && count_of(result) > kMostElements; ++axis) {
    result[axis % rank] = (result[axis % rank] + 1) / 2;
  }
  return result;
}

Integers Operands::parts(int64_t total, int64_t count) {
  Integers result(count);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t length = i + 1 == count ? total : below(total) + (total > 0 && flag() ? 1 : 0);
    total -= length;
    result[i] = i < 4 ? mostly(length) : length;
  }
  return result;
}

table::Array Operands::elements(const Dims& shape, DType dtype) {
  if (!is_floating(dtype) || one_in(8)) return random_.any_bits(shape, dtype);
  table::Array result = random_.normal(shape, dtype, among(std::array{1.0, 1.0, 0.0, 30.0, 1e4, 1e30}));
  while (result.size() > 0 && one_in(4)) {
    const double edge =
        among(std::array{-table::kInf, -1e30, table::lowest_of(dtype), table::kInf, table::kNaN});
    const int64_t step = 1 + below(result.size());
    for (int64_t i = below(result.size()); i < result.size(); i += step) result.set(i, edge);
  }
  return result;
}

Dims Operands::strides(const Dims& shape) {
  Dims result = contiguous_strides(shape);
  if (!flag()) return result;
  const int rank = shape.size();
  Dims order;
  for (int axis = rank - 1; axis >= 0; --axis) order.push_back(axis);
  for (int i = 0; i < rank; ++i) std::swap(order[i], order[i + static_cast<int>(below(rank - i))]);
  int64_t step = 1;
  for (const int64_t position : order) {
    const auto axis = static_cast<int>(position);
    if (one_in(4)) step += 1 + below(3);
    result[axis] = one_in(4) ? -step : step;
    if (one_in(16)) result[axis] = below(3);  // broadcast, or overlapping windows
    if (shape[axis] == 1 && one_in(4)) result[axis] = extreme();
    step *= shape[axis];
  }
  return result;
}

Tensor Operands::place(const table::Array& contents) {
  const Dims steps = strides(contents.shape);
  const Integers offsets = table::offsets_of(contents.shape, steps);
  const auto [lowest, highest] = std::minmax_element(offsets.begin(), offsets.end());
  const int64_t size = size_of(contents.dtype);
  const int64_t origin = (one_in(4) ? below(16) : 0) - *lowest;
  const Block block = std::make_shared<std::vector<std::uint8_t>>((origin + *highest + 1) * size, poison_);
  for (int64_t i = 0; i < contents.size(); ++i) {
    std::memcpy(&(*block)[(origin + offsets[i]) * size], &contents.bits[i], size);
  }
  blocks_.push_back(block);
  return placed_.emplace_back(Tensor::borrow(
      {block->data(), origin * size, contents.dtype, kCpu, contents.shape, steps}, block, !stray()));
}

Tensor Operands::dense(Dims shape, DType dtype) {
  if (stray()) {
    if (flag()) dtype = any_dtype();
    if (flag()) shape = this->shape();
    if (one_in(4)) return {};
  }
  Tensor tensor = Tensor::empty(shape, dtype, kMeta);  // throws for an impossible shape
  if (!on_meta_ && tensor.numel() == 0) {
    Dims steps = contiguous_strides(shape);
    for (int axis = 0; axis < shape.size(); ++axis) steps[axis] = mostly(steps[axis]);
    tensor = Tensor::borrow({nullptr, 0, dtype, kCpu, shape, steps});
  } else if (!on_meta_ && tensor.numel() <= 4 * kMostElements) {
    tensor = place(elements(shape, dtype));
  }
  if (on_tape_ && is_differentiable(dtype) && !one_in(4)) leaves_.push_back(tensor.set_requires_grad());
  return tensor;
}

Tensor Operands::in_any_layout(const Dims& shape, DType dtype) {
  Tensor values = dense(shape, dtype);
  const int64_t rows = shape.empty() ? 0 : std::max<int64_t>(shape[0], 0);
  if (one_in(5)) {
    RowSplits lengths{parts(rows, below(5) + (rows > 0 ? 1 : 0))};
    while (one_in(4)) lengths.insert(lengths.begin(), parts(std::ssize(lengths.front()), 1 + below(3)));
    if (flag()) return Ragged::from_lengths(values, lengths);
    for (Integers& level : lengths) {
      level.insert(level.begin(), mostly(0));
      std::partial_sum(level.begin(), level.end(), level.begin(), std::plus<std::uint64_t>());
    }
    return Ragged(values, lengths);
  }
  if (rows <= kMostElements && one_in(6)) {
    const int64_t height = mostly(extent());
    Integers selected(rows);
    for (int64_t& row : selected) row = random_.below(std::max<int64_t>(height, 1));
    if (rows > 0) selected[0] = mostly(selected[0]);
    return SelectedRows(selected, values, height);
  }
  return values;
}

Tensor Operands::in_layout_of(const Tensor& model, const Tensor& values) {
  if (model.layout() == Layout::ragged) return Ragged(values, Ragged(model).row_splits());
  if (model.layout() == Layout::dense) return values;
  const SelectedRows sparse(model);
  return SelectedRows(sparse.rows(), values, sparse.height());
}

Tensor Operands::indices(const Integers& values, const Dims& shape) {
  const DType dtype = stray() ? any_dtype() : flag() ? DType::int32 : DType::int64;
  if (values.empty() || stray()) return dense(shape, dtype);
  table::Array contents = table::integer_array(values, dtype);
  contents.shape = shape;
  const int64_t spoilt = below(contents.size());
  contents.bits[spoilt] = table::truncated(mostly(values[spoilt]), dtype);
  return place(contents);
}

Tensor Operands::destination(const Tensor& model) {
  if (!placed_.empty() && one_in(3)) {
    View view = among(placed_).view();
    if (view.shape == model.shape() && size_of(view.dtype) == size_of(model.dtype())) {
      view.dtype = model.dtype();
      if (view.rank() > 0 && view.shape[0] > 1 && flag()) {  // the same memory, but not the same view
        view.offset += (view.shape[0] - 1) * view.strides[0] * size_of(view.dtype);
        view.strides[0] = -view.strides[0];
      }
      return Tensor::borrow(view);
    }
  }
  on_tape_ = on_tape_ && stray();
  return flag() ? dense(model.shape(), model.dtype()) : like(model);
}

std::vector<std::vector<std::uint8_t>> Operands::memory() const {
  std::vector<std::vector<std::uint8_t>> copies;
  copies.reserve(blocks_.size());
  for (const Block& block : blocks_) copies.push_back(*block);
  return copies;
}

}  // namespace sternway::fuzz
