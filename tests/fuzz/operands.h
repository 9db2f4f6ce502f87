#pragma once

#include <vector>

#include "array.h"
#include "choices.h"
#include "sternway/values.h"

namespace sternway::fuzz {

using Integers = std::vector<int64_t>;

/// Makes the tensors of one call. Each lies in a heap block that ends where it does, so that AddressSanitizer
/// sees any access past it.
class Operands : public Choices {
 public:
  /// `poison` fills the gaps between elements.
  Operands(std::span<const std::uint8_t> bytes, std::uint8_t poison);

  DType any_dtype() { return among(kAllDTypes); }
  DType floating_dtype() { return stray() ? any_dtype() : among(kFloatingDTypes); }
  /// Of few enough elements to compute, unless the call is on the meta device.
  Dims shape(int rank);
  Dims shape() { return shape(static_cast<int>(one_in(8) ? below(kMaxRank + 1) : 1 + below(3))); }
  /// `count` lengths that add up to `total`.
  Integers parts(int64_t total, int64_t count);

  /// Any strides and values, and now and then not the shape or dtype that was asked for.
  Tensor dense(Dims shape, DType dtype);
  /// Dense, ragged or row-sparse.
  Tensor in_any_layout(const Dims& shape, DType dtype);
  /// `values` with the splits or rows of `model`.
  static Tensor in_layout_of(const Tensor& model, const Tensor& values);
  Tensor like(const Tensor& model) { return in_layout_of(model, dense(model.shape(), model.dtype())); }
  /// An int32 or int64 tensor with any strides.
  Tensor indices(const Integers& values, const Dims& shape);

  /// Where a result like `model` may go: fresh memory, or over an earlier operand.
  Tensor destination(const Tensor& model);

  /// The operands that require a gradient.
  const TensorArray& leaves() const { return leaves_; }
  /// Every byte of every operand.
  std::vector<std::vector<std::uint8_t>> memory() const;

 private:
  using Block = std::shared_ptr<std::vector<std::uint8_t>>;

  table::Array elements(const Dims& shape, DType dtype);
  Dims strides(const Dims& shape);
  Tensor place(const table::Array& contents);

  std::uint8_t poison_;
  bool on_meta_ = one_in(16);
  bool on_tape_ = one_in(3);
  table::Random random_{"fuzz"};
  std::vector<Block> blocks_;
  TensorArray placed_;
  TensorArray leaves_;
};

}  // namespace sternway::fuzz
