#pragma once

#include <cstdint>
#include <vector>

#include "sternway/tensor.h"

namespace sternway {

/// Offsets, one vector per level, outermost first. Each level starts at 0, never falls, and ends at the
/// number of sequences of the next level; the last one ends at the number of rows.
using RowSplits = std::vector<std::vector<std::int64_t>>;

/// Sequences of different lengths, one after another along axis 0 of `values()`. The splits live on the host.
/// Operators take and return it as a `Tensor` whose layout is ragged.
class Ragged : public Tensor {
 public:
  /// Shares `values`, its gradient included. Throws ValueError for broken splits.
  Ragged(const Tensor& values, RowSplits row_splits);
  /// Throws TypeError unless `tensor` is ragged.
  explicit Ragged(const Tensor& tensor);

  /// `lengths` has one vector per level, like the splits.
  static Ragged from_lengths(const Tensor& values, const std::vector<std::vector<std::int64_t>>& lengths);

  /// The first `lengths[b]` steps of each sequence of `padded`, which is [B, T, ...], or [T, B, ...] without
  /// `batch_first`. Differentiable.
  static Ragged from_padded(const Tensor& padded, const std::vector<std::int64_t>& lengths,
                            bool batch_first = true);

  /// [B, longest, ...], or [longest, B, ...] without `batch_first`, for the outermost sequences.
  /// Differentiable.
  Tensor to_padded(double padding_value = 0, bool batch_first = true) const;

  Tensor values() const;
  const RowSplits& row_splits() const;
  /// The number of rows in each outermost sequence.
  std::vector<std::int64_t> lengths() const;
};

/// A dense tensor of `height()` rows of which few are not zero: row `rows()[i]` holds `values()[i]`. Rows may
/// come in any order, and repeated ones add up. The row numbers live on the host.
class SelectedRows : public Tensor {
 public:
  /// Shares `values`, its gradient included. Throws ValueError for a row outside [0, height).
  SelectedRows(std::vector<std::int64_t> rows, const Tensor& values, std::int64_t height);
  /// Throws TypeError unless `tensor` is row-sparse.
  explicit SelectedRows(const Tensor& tensor);

  Tensor values() const;
  const std::vector<std::int64_t>& rows() const;
  std::int64_t height() const;

  /// The same value with ascending, distinct rows; repeats are summed in their order. Differentiable.
  SelectedRows merge() const;
  /// [height, ...]. Differentiable.
  Tensor to_dense() const;
};

/// A sequence of tensors of any layouts.
using TensorArray = std::vector<Tensor>;

}  // namespace sternway
