// Turns the calls of the built-in operators into those that plugin.h promises.
#include "plugin/operators.h"

#include <algorithm>
#include <bit>

#include "base/overlap.h"
#include "plugin/composed.h"
#include "rules/framing.h"
#include "sternway/plugin_host.h"

namespace sternway {
namespace plugin {
namespace {

constexpr AxisMask axes_below(int axis) { return (1U << axis) - 1; }
constexpr AxisMask axes_above(int axis) { return kAllAxes & ~axes_below(axis + 1); }

std::array<AxisMask, 3> groups_around(int axis) { return {axes_below(axis), 1U << axis, axes_above(axis)}; }

void serve_copy(const KernelCall& call, Contract /*contract*/) {
  Launch(call.context).copy(call.inputs[0], call.outputs[0]);
}

void serve_unary(const KernelCall& call, Contract contract) {
  Launch(call.context).map(contract, call.inputs[0], call.outputs[0]);
}

void serve_binary(const KernelCall& call, Contract contract) {
  Launch(call.context).map(contract, call.inputs[0], call.inputs[1], call.outputs[0]);
}

void serve_cast(const KernelCall& call, Contract contract) {
  const View& x = call.inputs[0];
  const View& y = call.outputs[0];
  if (x.dtype != y.dtype) return Launch(call.context).map(contract, x, y);
  if (!same_elements(x, y)) serve_copy(call, contract);
}

/// [outer, length, inner]. Where kept axes lie between the reduced ones, they all count as outer.
std::array<AxisMask, 3> slice_groups(const Dims& shape, AxisMask reduced) {
  AxisMask long_axes = 0;
  for (int axis = 0; axis < shape.size(); ++axis) long_axes |= shape[axis] > 1 ? 1U << axis : 0;
  const AxisMask kept = kAllAxes & ~reduced;
  const AxisMask inner = kept & ~axes_below(static_cast<int>(std::bit_width(reduced & long_axes)));
  if ((reduced & long_axes) == 0) return {kept, reduced, 0};
  const AxisMask outer = kept & axes_below(std::countr_zero(reduced & long_axes));
  if ((kept & ~outer & ~inner & long_axes) != 0) return {kept, reduced, 0};
  return {kept & ~inner, reduced, inner};
}

/// A reduced view with an axis of extent 1 for each that it has lost.
View with_kept_axes(View view, const Dims& whole, AxisMask reduced) {
  view.strides = broadcast_strides(view, reduced, whole.size());
  view.shape = whole;
  for (int axis = 0; axis < whole.size(); ++axis) {
    if (has_axis(reduced, axis)) view.shape[axis] = 1;
  }
  return view;
}

std::uint64_t minus_infinity(DType dtype) {
  constexpr auto kBits = std::to_array<std::uint64_t>({0xfc00, 0xff80, 0xff800000, 0xfff0000000000000});
  static_assert(kBits.size() == kFloatingDTypes.size());
  return kBits[floating_index(is_complex(dtype) ? part_dtype(dtype) : dtype)];
}

void serve_slices(const KernelCall& call, Contract contract) {
  Launch launch(call.context);
  const View& x = call.inputs[0];
  const bool sums = contract == "reduce_sum";
  if (x.numel() == 0) return launch.fill(call.outputs[0], sums ? 0 : minus_infinity(x.dtype));
  const bool reduces = sums || contract == "logsumexp" || contract == "logsumexp_grad";
  const AxisMask axes = reduces ? reduced_axes(call.attributes.as<LogsumexpOptions>(), x.rank())
                                : reduced_axes(call.attributes.as<SoftmaxOptions>(), x.rank());
  const bool safe = contract == "softmax" && call.attributes.as<SoftmaxOptions>().safe;
  const auto groups = slice_groups(x.shape, axes);

  std::vector<View> inputs{launch.input(x, groups)};
  for (const View& other : call.inputs.subspan(1))
    inputs.push_back(launch.input(reduces ? with_kept_axes(other, x.shape, axes) : other, groups));
  const View& y = call.outputs[0];
  const View output =
      launch.output(sums || contract == "logsumexp" ? with_kept_axes(y, x.shape, axes) : y, groups);
  bool fused = launch.kernels().has(contract, x.dtype);
  try {
    const sternway_slice_attributes attributes{sizeof attributes, safe ? 1 : 0};
    if (fused) launch.run(contract, inputs, {&output, 1}, sums ? nullptr : &attributes);
  } catch (const UnservedCall&) {
    if (!launch.kernels().composes(x.dtype)) throw;
    fused = false;
  }
  if (!fused) compose(launch, contract, inputs, output, safe);
  launch.finish();
}

void serve_framing(const KernelCall& call, Contract contract) {
  Launch launch(call.context);
  const View& x = call.inputs[0];
  const View& y = call.outputs[0];
  if (x.numel() == 0) return launch.fill(y, 0);
  const bool cuts = contract == "frame";
  const View& signal = cuts ? x : y;
  const auto& given = call.attributes.as<FrameAttributes>();
  const Framing shape = framing_of(signal, cuts ? y : x, given);
  const sternway_frame_attributes attributes{sizeof attributes, shape.outer,  shape.samples,
                                             shape.inner,       shape.frames, shape.length,
                                             shape.hop,         shape.pad,    shape.frames_last ? 1 : 0};
  const int axis = signal_axis(given.options, signal.rank());
  const auto of_signal = groups_around(axis);
  const std::array of_frames{axes_below(axis), 1U << axis, 2U << axis, axes_above(axis + 1)};
  const View input = launch.input(x, cuts ? Groups(of_signal) : Groups(of_frames));
  const View output = launch.output(y, cuts ? Groups(of_frames) : Groups(of_signal));
  launch.run(contract, {&input, 1}, {&output, 1}, &attributes);
  launch.finish();
}

void serve_join(const KernelCall& call, Contract contract) {
  Launch launch(call.context);
  const int axis = join_axis(call);
  const auto groups = groups_around(axis);
  const bool joins = contract == "concat";
  std::vector<View> pieces;
  std::vector<int64_t> starts;
  int64_t start = 0;
  for (const View& piece : joins ? call.inputs : call.outputs) {
    if (piece.defined && piece.numel() > 0) {
      pieces.push_back(joins ? launch.input(piece, groups) : launch.output(piece, groups));
      starts.push_back(start);
    }
    start += piece.shape[axis];
  }
  const sternway_join_attributes attributes{sizeof attributes, starts.data()};
  const View whole = joins ? launch.output(call.outputs[0], groups) : launch.input(call.inputs[0], groups);
  const std::span<const View> one(&whole, 1);
  launch.run(contract, joins ? pieces : one, joins ? one : pieces, &attributes);
  launch.finish();
}

void serve_sum_rows(const KernelCall& call, Contract contract) {
  Launch launch(call.context);
  const auto& rows = call.attributes.as<RowGroups>();
  if (rows.sources.empty()) return launch.fill(call.outputs[0], rows.fill);
  const auto groups = [](const Dims& leading) {
    return std::array{axes_below(leading.size()), axes_above(leading.size() - 1)};
  };
  const View x = launch.input(call.inputs[0], groups(rows.input_rows));
  const View y = launch.output(call.outputs[0], groups(rows.output_rows));
  const sternway_row_attributes attributes{sizeof attributes, rows.splits.data(), rows.sources.data(),
                                           std::ssize(rows.sources), rows.fill};
  launch.run(contract, {&x, 1}, {&y, 1}, &attributes);
  launch.finish();
}

/// An operator that plug-ins can serve. It takes the layouts and dtypes that it takes on the CPU.
struct Served {
  std::string_view op;
  void (*serve)(const KernelCall&, Contract);
  Contract contract = op;
};

constexpr auto kServed = std::to_array<Served>({
    {"ctc_loss", serve_ctc},
    {"ctc_loss_and_grad", serve_ctc},
    {"ctc_loss_grad", serve_ctc},
    {"softmax", serve_slices},
    {"log_softmax", serve_slices},
    {"softmax_grad", serve_slices},
    {"log_softmax_grad", serve_slices},
    {"logsumexp", serve_slices},
    {"logsumexp_grad", serve_slices},
    {"frame", serve_framing},
    {"overlap_add", serve_framing},
    {"frame_grad", serve_framing, "overlap_add"},
    {"concat", serve_join},
    {"split", serve_join},
    {"concat_grad", serve_join, "split"},
    {"cast", serve_cast},
    {"assign", serve_copy, "copy"},
    {"add", serve_binary},
    {"tape_subtract", serve_binary, "subtract"},
    {"tape_multiply", serve_binary, "multiply"},
    {"tape_exp", serve_unary, "exp"},
    {"tape_sum", serve_slices, "reduce_sum"},
    {"sum_rows", serve_sum_rows},
});

template <std::size_t... Rows>
constexpr std::array<Kernel, kServed.size()> kernels_of(std::index_sequence<Rows...> /*rows*/) {
  return {[](const KernelCall& call) { kServed[Rows].serve(call, kServed[Rows].contract); }...};
}

/// What the registry holds for each row of `kServed`.
constexpr auto kServingKernels = kernels_of(std::make_index_sequence<kServed.size()>());

}  // namespace

std::uint64_t dtypes_of(Contract contract) {
  const auto* const served = std::ranges::find(kServed, contract, &Served::contract);
  if (served == kServed.end())
    return std::ranges::count(kBasicContracts, contract) > 0 ? STERNWAY_FLOATING_DTYPES : 0;
  const detail::OperatorEntry& entry = Registry::instance().entry(served->op);
  std::uint64_t dtypes = 0;
  for (const DType dtype : kAllDTypes) {
    if (entry.find(Backend::cpu, Layout::dense, dtype) != nullptr)
      dtypes |= STERNWAY_DTYPE_BIT(static_cast<int>(dtype));
  }
  return dtypes;
}

void register_operators(Registry& registry, Backend backend, const KernelSet& kernels) {
  for (std::size_t row = 0; row < kServed.size(); ++row) {
    const auto& [op, serve, contract] = kServed[row];
    const detail::OperatorEntry& entry = registry.entry(op);
    for (const DType& dtype : kAllDTypes) {
      if (!kernels.serves(contract, dtype) && !(serve == serve_slices && kernels.composes(dtype))) continue;
      for (const Layout layout : kLayouts) {
        if (entry.kernels[detail::OperatorEntry::slot(Backend::cpu, layout, dtype)] != nullptr)
          registry.add_kernel(op, backend, layout, {&dtype, 1}, kServingKernels[row]);
      }
    }
  }
}

}  // namespace plugin

Support support_of(std::string_view op, Device device, DType dtype) {
  const detail::OperatorEntry& entry = Registry::instance().entry(op);
  if (device != kCpu && device != kMeta) runtime_of(device);
  const Kernel kernel =
      dtype <= kAllDTypes.back() ? entry.find(device.backend, Layout::dense, dtype) : nullptr;
  if (kernel == nullptr) return Support::missing;
  for (std::size_t row = 0; row < plugin::kServed.size(); ++row) {
    if (plugin::kServed[row].op == op && plugin::kServingKernels[row] == kernel &&
        !plugin::Runtime::of(device).kernels().has(plugin::kServed[row].contract, dtype))
      return Support::composed;
  }
  return Support::native;
}

}  // namespace sternway
