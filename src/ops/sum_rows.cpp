// sum_rows, and the conversions between layouts that are made of it.
#include <cstring>
#include <numeric>

#include "ops/builtin.h"
#include "ops/host_memory.h"

namespace sternway {
namespace {

void infer_sum_rows(const Inference& call) {
  const Tensor& x = call.inputs[0];
  const auto& groups = call.attributes.as<RowGroups>();
  Dims shape = groups.output_rows;
  for (int axis = groups.input_rows.size(); axis < x.rank(); ++axis) shape.push_back(x.shape()[axis]);
  call.outputs[0] = {shape, x.dtype()};
}

/// A link (input row, output row) for each input row that is added to an output row.
using Links = std::vector<std::pair<int64_t, int64_t>>;

Tensor sum_rows(std::string_view caller, const Tensor& x, const Dims& input_rows, const Dims& output_rows,
                const Links& links, std::uint64_t fill = 0) {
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

void gradient(const Backward& call) {
  const auto& groups = call.attributes.as<RowGroups>();
  Links reversed;
  for (std::size_t row = 0; row + 1 < groups.splits.size(); ++row) {
    for (int64_t i = groups.splits[row]; i < groups.splits[row + 1]; ++i) {
      reversed.emplace_back(row, groups.sources[static_cast<std::size_t>(i)]);
    }
  }
  call.input_grads[0] =
      sum_rows("backward", call.output_grads[0], groups.output_rows, groups.input_rows, reversed);
}

/// Links each ragged row to its place in a padded batch of `steps`.
Links padding_links(const std::vector<int64_t>& lengths, int64_t steps, bool batch_first) {
  Links links;
  links.reserve(static_cast<std::size_t>(std::accumulate(lengths.begin(), lengths.end(), int64_t{0})));
  const int64_t batch = std::ssize(lengths);
  for (int64_t sequence = 0; sequence < batch; ++sequence) {
    for (int64_t step = 0; step < lengths[static_cast<std::size_t>(sequence)]; ++step) {
      links.emplace_back(std::ssize(links), batch_first ? sequence * steps + step : step * batch + sequence);
    }
  }
  return links;
}

}  // namespace

void define_sum_rows(Registry& registry) {
  define(registry, {.name = "sum_rows",
                    .summary = "Sums groups of rows, to pad, unpad, merge and densify values.",
                    .inputs = {{.name = "x"}},
                    .outputs = {{.name = "out"}},
                    .infer = infer_sum_rows,
                    .gradient = gradient});
}

Ragged Ragged::from_padded(const Tensor& padded, const std::vector<int64_t>& lengths, bool batch_first) try {
  constexpr std::string_view kOp = "Ragged.from_padded";
  if (padded.layout() != Layout::dense)
    fail<TypeError>(kOp, "padded is ", padded.layout(), ", but must be dense");
  const Dims& shape = padded.shape();
  if (shape.size() < 2 || shape[batch_first ? 0 : 1] != std::ssize(lengths)) {
    fail(kOp, "padded has shape ", shape, ", but with ", lengths.size(), " lengths it must be ",
         batch_first ? "[B, T, ...]" : "[T, B, ...]", " with B = ", lengths.size());
  }
  const int64_t steps = shape[batch_first ? 1 : 0];
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    if (lengths[i] < 0 || lengths[i] > steps) {
      fail(kOp, "lengths[", i, "] is ", lengths[i], ", but padded has shape ", shape,
           "; it must be from 0 to ", steps);
    }
  }
  Links links = padding_links(lengths, steps, batch_first);
  for (auto& link : links) std::swap(link.first, link.second);
  return from_lengths(sum_rows(kOp, padded, {shape[0], shape[1]}, {std::ssize(links)}, links), {lengths});
} catch (...) {
  rethrow_naming_memory("Ragged.from_padded");
}

Tensor Ragged::to_padded(double padding_value, bool batch_first) const try {
  const auto sizes = lengths();
  const int64_t batch = std::ssize(sizes);
  const int64_t steps = sizes.empty() ? 0 : *std::max_element(sizes.begin(), sizes.end());
  std::uint64_t fill = 0;
  const Tensor element = cast(Tensor::from_values<double>({padding_value}), dtype());
  std::memcpy(&fill, element.view().data(), static_cast<std::size_t>(size_of(dtype())));
  return sum_rows("Ragged.to_padded", values(), {shape()[0]},
                  batch_first ? Dims{batch, steps} : Dims{steps, batch},
                  padding_links(sizes, steps, batch_first), fill);
} catch (...) {
  rethrow_naming_memory("Ragged.to_padded");
}

SelectedRows SelectedRows::merge() const {
  std::vector<int64_t> distinct = rows();
  std::sort(distinct.begin(), distinct.end());
  distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());
  Links links;
  for (const int64_t row : rows()) {
    links.emplace_back(std::ssize(links),
                       std::lower_bound(distinct.begin(), distinct.end(), row) - distinct.begin());
  }
  const Tensor sums = sum_rows("SelectedRows.merge", values(), {shape()[0]}, {std::ssize(distinct)}, links);
  return {std::move(distinct), sums, height()};
}

Tensor SelectedRows::to_dense() const {
  Links links;
  for (const int64_t row : rows()) links.emplace_back(std::ssize(links), row);
  return sum_rows("SelectedRows.to_dense", values(), {shape()[0]}, {height()}, links);
}

}  // namespace sternway
