#include "plugin/stand_ins.h"

#include <bit>

#include "rules/float8.h"

namespace sternway::plugin {
namespace {

using Views = std::vector<View>;

bool only_moves(Contract contract) {
  return contract == "copy" || contract == "concat" || contract == "split" || contract == "frame";
}

bool only_sums(Contract contract) {
  return contract == "add" || contract == "overlap_add" || contract == "sum_rows";
}

template <class Change>
Views changed(std::span<const View> views, const Change& change) {
  Views result;
  for (const View& view : views) result.push_back(change(view));
  return result;
}

/// The real (0) or the imaginary (1) parts of a complex view.
View part_of(View view, int part) {
  view.dtype = part_dtype(view.dtype);
  view.offset += part * size_of(view.dtype);
  for (int axis = 0; axis < view.rank(); ++axis) view.strides[axis] *= 2;
  return view;
}

/// Runs a contract whose attributes, if it is "sum_rows", get `change(fill)` as their fill.
template <class Change>
void run_refilled(Launch& launch, Contract contract, const Views& inputs, const Views& outputs,
                  const void* attributes, const Change& change) {
  if (contract != "sum_rows") return launch.run(contract, inputs, outputs, attributes);
  auto rows = *static_cast<const sternway_row_attributes*>(attributes);
  rows.fill = change(rows.fill);
  launch.run(contract, inputs, outputs, &rows);
}

void cast_real(Launch& launch, const View& x, const View& y) {
  x.dtype == y.dtype ? launch.copy(x, y) : launch.map("cast", x, y);
}

void cast_by_parts(Launch& launch, View x, const View& y) {
  if (x.buffer == y.buffer) {  // the parts of one could overwrite the other
    const View copy = launch.scratch(x.shape, x.dtype);
    launch.copy(x, copy);
    x = copy;
  }
  const View real = is_complex(x.dtype) ? part_of(x, 0) : x;
  if (is_complex(y.dtype)) {
    cast_real(launch, real, part_of(y, 0));
    return is_complex(x.dtype) ? cast_real(launch, part_of(x, 1), part_of(y, 1))
                               : launch.fill(part_of(y, 1), 0);
  }
  if (y.dtype != DType::boolean) return cast_real(launch, real, y);
  // Either part makes it true, so the parts that are not zero are counted.
  const std::array counts{launch.scratch(x.shape, DType::float32), launch.scratch(x.shape, DType::float32)};
  for (const int part : {0, 1}) {
    launch.map("cast", part_of(x, part), y);
    launch.map("cast", y, counts[part]);
  }
  launch.map("add", counts[0], counts[1], counts[0]);
  launch.map("cast", counts[0], y);
}

void sum_float8(Launch& launch, Contract contract, const View& x, const View& y, const void* attributes) {
  const Views terms{launch.scratch(x.shape, DType::float32)};
  const Views sums{launch.scratch(y.shape, DType::float32)};
  launch.map("cast", x, terms[0]);
  run_refilled(launch, contract, terms, sums, attributes, [&](std::uint64_t fill) {
    const auto code = static_cast<std::uint8_t>(fill);
    return std::bit_cast<std::uint32_t>(x.dtype == DType::float8_e5m2 ? float_from_float8(Float8E5M2{code})
                                                                      : float_from_float8(Float8E4M3{code}));
  });
  launch.map("cast", sums[0], y);
}

}  // namespace

bool KernelSet::serves(Contract contract, DType dtype) const {
  if (has(contract, dtype)) return true;
  if (is_complex(dtype))
    return (only_moves(contract) || only_sums(contract) || contract == "cast") &&
           has(contract, part_dtype(dtype));
  if (!is_float8(dtype)) return false;
  if (only_moves(contract)) return has(contract, DType::uint8);
  return only_sums(contract) && has(contract, DType::float32) && has("cast", dtype) &&
         has("cast", DType::float32);
}

bool try_stand_in(Launch& launch, Contract contract, std::span<const View> inputs,
                  std::span<const View> outputs, const void* attributes) {
  const KernelSet& kernels = launch.kernels();
  const DType dtype = inputs[0].dtype;
  if (contract == "cast") {
    const auto lacks_complex = [&](const View& view) {
      return is_complex(view.dtype) && !kernels.has(contract, view.dtype);
    };
    if (!lacks_complex(inputs[0]) && !lacks_complex(outputs[0])) return false;
    cast_by_parts(launch, inputs[0], outputs[0]);
  } else if (kernels.has(contract, dtype) || !kernels.serves(contract, dtype)) {
    return false;
  } else if (is_complex(dtype)) {
    for (const int part : {0, 1}) {
      const auto take = [&](const View& view) { return part_of(view, part); };
      run_refilled(launch, contract, changed(inputs, take), changed(outputs, take), attributes,
                   [&](std::uint64_t fill) { return part == 0 ? fill : 0; });
    }
  } else if (only_moves(contract)) {
    const auto as_bytes = [](View view) {
      view.dtype = DType::uint8;
      return view;
    };
    launch.run(contract, changed(inputs, as_bytes), changed(outputs, as_bytes), attributes);
  } else {
    sum_float8(launch, contract, inputs[0], outputs[0], attributes);
  }
  return true;
}

}  // namespace sternway::plugin
