// Validating and inspecting ragged and row-sparse values.
#include "base/check.h"
#include "tensor/tensor_data.h"

namespace sternway {
namespace {

using detail::Structure;
using detail::TensorAccess;

std::int64_t checked_row_count(std::string_view kind, const Tensor& values) {
  if (values.layout() != Layout::dense)
    fail<TypeError>(kind, "values are ", values.layout(), ", but must be dense");
  if (values.rank() == 0) fail(kind, "values are 0-D, but need an axis of rows");
  return values.shape()[0];
}

void check_level(const std::vector<std::int64_t>& splits, std::size_t level) {
  if (splits.empty()) fail("Ragged", "row_splits[", level, "] is empty, but must start at 0");
  if (splits[0] != 0) fail("Ragged", "row_splits[", level, "][0] is ", splits[0], ", but must be 0");
  for (std::size_t i = 1; i < splits.size(); ++i) {
    if (splits[i] < splits[i - 1]) {
      fail("Ragged", "row_splits[", level, "][", i, "] is ", splits[i], ", after ", splits[i - 1],
           "; splits must never decrease");
    }
  }
}

Tensor make_ragged(const Tensor& values, RowSplits row_splits) {
  std::int64_t below = checked_row_count("Ragged", values);
  if (row_splits.empty()) fail("Ragged", "row_splits has no levels, but needs at least one");
  for (std::size_t level = row_splits.size(); level-- > 0;) {
    const auto& splits = row_splits[level];
    check_level(splits, level);
    if (splits.back() != below) {
      fail("Ragged", "row_splits[", level, "] ends at ", splits.back(), ", but must end at ", below,
           ", the number of ",
           level + 1 == row_splits.size() ? "rows in values" : "sequences in the next level");
    }
    below = std::ssize(splits) - 1;
  }
  std::vector<std::int64_t> in_rows = row_splits.front();
  for (std::size_t level = 1; level < row_splits.size(); ++level) {
    for (std::int64_t& split : in_rows) split = row_splits[level][static_cast<std::size_t>(split)];
  }
  return TensorAccess::make(
      TensorAccess::data(values),
      std::make_shared<Structure>(Structure{Layout::ragged, std::move(row_splits), std::move(in_rows)}));
}

Tensor make_selected_rows(std::vector<std::int64_t> rows, const Tensor& values, std::int64_t height) {
  constexpr std::string_view kKind = "SelectedRows";
  if (checked_row_count(kKind, values) != std::ssize(rows)) {
    fail(kKind, "rows has ", rows.size(), " entries, but values has shape ", values.shape(),
         "; it needs one per row");
  }
  if (height < 0) fail(kKind, "height is ", height, ", but must not be negative");
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (rows[i] < 0 || rows[i] >= height) {
      fail(kKind, "rows[", i, "] is ", rows[i], ", but the height is ", height, "; rows must be in [0, ",
           height, ")");
    }
  }
  return TensorAccess::make(TensorAccess::data(values),
                            std::make_shared<Structure>(Structure{
                                .layout = Layout::selected_rows, .rows = std::move(rows), .height = height}));
}

const Structure& structure_of(std::string_view kind, const Tensor& tensor, Layout expected) {
  if (tensor.layout() != expected)
    fail<TypeError>(kind, "the tensor is ", tensor.layout(), ", not ", expected);
  return *TensorAccess::structure(tensor);
}

const Structure& structure_of(const Ragged& value) { return structure_of("Ragged", value, Layout::ragged); }

const Structure& structure_of(const SelectedRows& value) {
  return structure_of("SelectedRows", value, Layout::selected_rows);
}

}  // namespace

Ragged::Ragged(const Tensor& values, RowSplits row_splits)
    : Tensor(make_ragged(values, std::move(row_splits))) {}

Ragged::Ragged(const Tensor& tensor) : Tensor(tensor) { structure_of(*this); }

Ragged Ragged::from_lengths(const Tensor& values, const std::vector<std::vector<std::int64_t>>& lengths) {
  RowSplits row_splits(lengths.size(), {0});
  for (std::size_t level = 0; level < lengths.size(); ++level) {
    for (std::size_t i = 0; i < lengths[level].size(); ++i) {
      const std::int64_t length = lengths[level][i];
      std::int64_t end = 0;
      if (length < 0 || __builtin_add_overflow(row_splits[level].back(), length, &end)) {
        fail("Ragged.from_lengths", "lengths[", level, "][", i, "] is ", length,
             ", but lengths must not be negative and must add up to the number of rows");
      }
      row_splits[level].push_back(end);
    }
  }
  return {values, std::move(row_splits)};
}

Tensor Ragged::values() const { return detail::values_of(*this); }

const RowSplits& Ragged::row_splits() const { return structure_of(*this).row_splits; }

std::vector<std::int64_t> Ragged::lengths() const {
  const auto& splits = structure_of(*this).sequence_splits;
  std::vector<std::int64_t> result(splits.size() - 1);
  for (std::size_t i = 0; i < result.size(); ++i) result[i] = splits[i + 1] - splits[i];
  return result;
}

SelectedRows::SelectedRows(std::vector<std::int64_t> rows, const Tensor& values, std::int64_t height)
    : Tensor(make_selected_rows(std::move(rows), values, height)) {}

SelectedRows::SelectedRows(const Tensor& tensor) : Tensor(tensor) { structure_of(*this); }

Tensor SelectedRows::values() const { return detail::values_of(*this); }

const std::vector<std::int64_t>& SelectedRows::rows() const { return structure_of(*this).rows; }

std::int64_t SelectedRows::height() const { return structure_of(*this).height; }

}  // namespace sternway
