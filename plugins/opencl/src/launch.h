#pragma once

// What the launchers share: one call's queue and scratch, and the division of loops among work-groups.
#include "device.h"
#include "kernels/plans.h"

namespace sternway_opencl {

using View = sternway_view;

inline Long ceil_div(Long count, Long each) { return (count + each - 1) / each; }
inline cl_mem buffer_of(const View& view) { return static_cast<cl_mem>(view.buffer); }
inline Long start_of(const View& view) { return view.offset / view.element_size; }

using PerOperand = std::array<Long, kNestOperands>;

struct Axis {
  Long extent;
  PerOperand strides;
};

/// The axes in the order of the strides of operand `leader`, and merged where every operand allows it.
Nest nest_of(std::vector<Axis> axes, const PerOperand& start, int leader = 0);

/// The axes and starts of views that have one shape.
std::vector<Axis> axes_of(std::initializer_list<const View*> views);
PerOperand starts_of(std::initializer_list<const View*> views);

class Call {
 public:
  explicit Call(const sternway_call* call, sternway_error* error)
      : geometry(device_of(call->context).geometry()), call_(call), error_(error) {}

  /// The host has failed, and has set the message.
  struct HostFailure {
    sternway_status status;
  };

  std::span<const View* const> inputs() const {
    return {call_->inputs, static_cast<std::size_t>(call_->input_count)};
  }
  std::span<const View* const> outputs() const {
    return {call_->outputs, static_cast<std::size_t>(call_->output_count)};
  }
  const View& input(std::size_t index = 0) const { return *inputs()[index]; }
  const View& output(std::size_t index = 0) const { return *outputs()[index]; }
  template <class T>
  const T& attributes() const {
    return *static_cast<const T*>(call_->attributes);
  }
  Device& device() const { return device_of(call_->context); }

  /// Whether arithmetic on `dtype` is in float64. Throws if it is and the device has none.
  bool needs_float64(sternway_dtype dtype) const;

  /// Room for `count` things of `size` bytes, or for one if there are none.
  cl_mem scratch(Long count, Long size) const;
  template <class T>
  cl_mem upload(const std::vector<T>& values) const {
    return values.empty() ? scratch(1, sizeof(T)) : upload_bytes(values.data(), values.size() * sizeof(T));
  }

  /// The arguments are buffers, plans and `Long`s. No groups is no work.
  template <class... Arguments>
  void launch(KernelName kernel, Long groups, const Arguments&... arguments) const {
    static_assert(((alignof(Arguments) == sizeof(Long) || std::is_pointer_v<Arguments>)&&...));
    if (groups == 0) return;
    // NOLINTNEXTLINE(bugprone-sizeof-expression): a buffer is passed as its handle.
    const std::array list{Argument{&arguments, sizeof(Arguments)}...};
    device().programs().launch(queue_of(call_->context), kernel, groups, list);
  }

  /// For a kernel whose first parameter is a `Tiling`.
  template <class... Arguments>
  void launch(KernelName kernel, const Tiling& tiling, const Arguments&... arguments) const {
    launch(kernel, count_tiles(tiling), tiling, arguments...);
  }

  /// For a kernel whose work-items take `width` columns at a time.
  Tiling tiling_of(const Nest& nest, Long width = 1) const;

  /// The work-items that share `steps` loads.
  Long team_for(Long steps) const;
  /// How many units of work, each of `elements`, one team should take in turn.
  Long turns_for(Long elements) const;

  const Geometry geometry;

 private:
  static Long count_tiles(const Tiling& tiling);
  cl_mem upload_bytes(const void* source, std::size_t bytes) const;

  const sternway_call* call_;
  sternway_error* error_;
};

}  // namespace sternway_opencl
