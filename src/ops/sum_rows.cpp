// sum_rows, and the conversions of row-sparse values that are made of it.
#include <numeric>

#include "ops/builtin.h"
#include "ops/internal.h"

namespace sternway {
namespace {

void infer_sum_rows(const Inference& call) {
  const Tensor& x = call.inputs[0];
  const auto& groups = call.attributes.as<RowGroups>();
  call.outputs[0] = {with_rows(groups.output_rows, x.shape(), groups.input_rows.size()), x.dtype()};
}

void gradient(const Backward& call) {
  const auto& groups = call.attributes.as<RowGroups>();
  RowLinks reversed;
  for (std::size_t row = 0; row + 1 < groups.splits.size(); ++row) {
    for (int64_t i = groups.splits[row]; i < groups.splits[row + 1]; ++i) {
      reversed.emplace_back(row, groups.sources[static_cast<std::size_t>(i)]);
    }
  }
  call.input_grads[0] =
      sum_rows("backward", call.output_grads[0], groups.output_rows, groups.input_rows, reversed);
}

}  // namespace

void define_sum_rows(Registry& registry) {
  define(registry, {.name = "sum_rows",
                    .summary = "Sums groups of rows, to pad, unpad, merge and densify values.",
                    .inputs = {{.name = "x"}},
                    .outputs = {{.name = "out"}},
                    .infer = infer_sum_rows,
                    .gradient = gradient,
                    .internal = true});
}

Dims with_rows(Dims rows, const Dims& shape, int replaced) {
  for (int axis = replaced; axis < shape.size(); ++axis) rows.push_back(shape[axis]);
  return rows;
}

Tensor sum_rows(std::string_view caller, const Tensor& x, const Dims& input_rows, const Dims& output_rows,
                const RowLinks& links, std::uint64_t fill) {
  static const Operator op = find_operator("sum_rows");
  checked_bytes(caller, output_rows, DType::int64);
  RowGroups groups{.input_rows = input_rows, .output_rows = output_rows, .fill = fill};
  try {
    groups.splits.resize(static_cast<std::size_t>(output_rows.product()) + 2);
  } catch (const std::exception&) {
    fail<MemoryError>(caller, "a result with ", output_rows.product(), " rows does not fit in memory");
  }
  // A counting sort, which keeps each group in the order of the links. The counts sit two places up, so that
  // advancing the cursors leaves the splits.
  const auto at = [&](int64_t index) -> int64_t& { return groups.splits[static_cast<std::size_t>(index)]; };
  for (const auto& link : links) ++at(link.second + 2);
  std::partial_sum(groups.splits.begin(), groups.splits.end(), groups.splits.begin());
  groups.sources.resize(links.size());
  for (const auto& [source, target] : links)
    groups.sources[static_cast<std::size_t>(at(target + 1)++)] = source;
  groups.splits.pop_back();
  return op({x}, Attributes(groups));
}

SelectedRows SelectedRows::merge() const {
  std::vector<int64_t> distinct = rows();
  std::sort(distinct.begin(), distinct.end());
  distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());
  RowLinks links;
  for (const int64_t row : rows()) {
    links.emplace_back(std::ssize(links),
                       std::lower_bound(distinct.begin(), distinct.end(), row) - distinct.begin());
  }
  const Tensor sums = sum_rows("SelectedRows.merge", values(), {shape()[0]}, {std::ssize(distinct)}, links);
  return {std::move(distinct), sums, height()};
}

Tensor SelectedRows::to_dense() const {
  RowLinks links;
  for (const int64_t row : rows()) links.emplace_back(std::ssize(links), row);
  return sum_rows("SelectedRows.to_dense", values(), {shape()[0]}, {height()}, links);
}

}  // namespace sternway
