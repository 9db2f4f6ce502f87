#include "plugin/launch.h"

#include "base/check.h"
#include "plugin/stand_ins.h"
#include "runtime/registry.h"

namespace sternway::plugin {
namespace {

static_assert(STERNWAY_MAX_RANK == kMaxRank);
static_assert(STERNWAY_BOOL == static_cast<int>(DType::boolean) &&
              STERNWAY_INT8 == static_cast<int>(DType::int8) &&
              STERNWAY_UINT8 == static_cast<int>(DType::uint8) &&
              STERNWAY_INT16 == static_cast<int>(DType::int16) &&
              STERNWAY_INT32 == static_cast<int>(DType::int32) &&
              STERNWAY_INT64 == static_cast<int>(DType::int64) &&
              STERNWAY_FLOAT16 == static_cast<int>(DType::float16) &&
              STERNWAY_BFLOAT16 == static_cast<int>(DType::bfloat16) &&
              STERNWAY_FLOAT32 == static_cast<int>(DType::float32) &&
              STERNWAY_FLOAT64 == static_cast<int>(DType::float64) &&
              STERNWAY_COMPLEX64 == static_cast<int>(DType::complex64) &&
              STERNWAY_COMPLEX128 == static_cast<int>(DType::complex128) &&
              STERNWAY_FLOAT8_E4M3FN == static_cast<int>(DType::float8_e4m3fn) &&
              STERNWAY_FLOAT8_E5M2 == static_cast<int>(DType::float8_e5m2));

sternway_view c_view(const View& view) {
  sternway_view result{};
  result.size = sizeof result;
  result.buffer = view.buffer;
  result.offset = view.offset;
  result.dtype = static_cast<sternway_dtype>(view.dtype);
  result.element_size = static_cast<std::int32_t>(size_of(view.dtype));
  result.rank = view.rank();
  result.contiguous = view.is_contiguous() ? 1 : 0;
  result.count = view.numel();
  // An axis of extent 1 gets the stride that a test for a fast path expects.
  int64_t natural = 1;
  for (int axis = view.rank() - 1; axis >= 0; --axis) {
    result.shape[axis] = view.shape[axis];
    result.strides[axis] = view.shape[axis] == 1 ? natural : view.strides[axis];
    natural = result.strides[axis] * view.shape[axis];
  }
  return result;
}

View with_geometry(View view, const Dims& shape, const Dims& strides) {
  view.shape = shape;
  view.strides = strides;
  return view;
}

/// The axes in the order of the groups.
View permuted(const View& view, Groups groups) {
  View result = with_geometry(view, {}, {});
  for (const AxisMask group : groups) {
    for (int axis = 0; axis < view.rank(); ++axis) {
      if (!has_axis(group, axis)) continue;
      result.shape.push_back(view.shape[axis]);
      result.strides.push_back(view.strides[axis]);
    }
  }
  return result;
}

/// One axis per group. `fits` says whether the strides mean anything.
View merged(const View& view, Groups groups, bool& fits) {
  View result = with_geometry(view, {}, {});
  fits = true;
  for (const AxisMask group : groups) {
    int64_t extent = 1;
    int64_t stride = 0;
    for (int axis = 0; axis < view.rank(); ++axis) {
      if (!has_axis(group, axis) || view.shape[axis] == 1) continue;
      fits = fits && (extent == 1 || stride == view.strides[axis] * view.shape[axis]);
      extent *= view.shape[axis];
      stride = view.strides[axis];
    }
    result.shape.push_back(extent);
    result.strides.push_back(stride);
  }
  return result;
}

/// The three views on the fewest axes, in the order of the output's memory.
std::array<View, 3> flattened(const View& a, const View& b, const View& output) {
  std::array views{a, b, output};
  for (View& view : views) {
    for (int axis = 0; axis < view.rank(); ++axis) {
      if (view.shape[axis] == 1) view.strides[axis] = 0;
    }
  }
  const auto nest = plan_loops<3>(output.shape, {&views[2].strides, &views[0].strides, &views[1].strides});
  const auto dims = [&](const int64_t* values) { return Dims(std::span(values, values + nest.rank)); };
  for (std::size_t i = 0; i < views.size(); ++i)
    views[i] = with_geometry(views[i], dims(nest.extent), dims(nest.stride[(i + 1) % 3]));
  return views;
}

/// For the calls that a plug-in makes to the host, which no exception may leave.
template <class Work>
sternway_status as_status(sternway_error* error, const Work& work) noexcept {
  try {
    work();
    return STERNWAY_OK;
  } catch (const MemoryError& failure) {
    return sternway_fail(error, STERNWAY_OUT_OF_MEMORY, failure.what());
  } catch (const std::bad_alloc&) {
    return sternway_fail(error, STERNWAY_OUT_OF_MEMORY, "the host is out of memory");
  } catch (const std::exception& failure) {
    return sternway_fail(error, STERNWAY_FAILED, failure.what());
  }
}

}  // namespace

struct Launch::Call : sternway_call {
  Launch* launch;

  static sternway_status give_scratch(const sternway_call* call, std::size_t bytes, sternway_buffer* buffer,
                                      sternway_error* error) noexcept {
    return as_status(error, [&] { *buffer = static_cast<const Call*>(call)->launch->take(bytes); });
  }

  static sternway_status give_upload(const sternway_call* call, const void* source, std::size_t bytes,
                                     sternway_buffer* buffer, sternway_error* error) noexcept {
    return as_status(error, [&] {
      Launch& self = *static_cast<const Call*>(call)->launch;
      *buffer = self.take(bytes);
      self.runtime_.to_device(self.context_, *buffer, 0, source, bytes);
    });
  }
};

Launch::~Launch() {
  for (const Block& block : blocks_)
    context_.allocator->deallocate(block.buffer, block.bytes, context_.stream);
}

bool Launch::needs_contiguous(Contract contract, DType dtype) const {
  return (kernels().at(contract, dtype).flags & STERNWAY_KERNEL_NEEDS_CONTIGUOUS) != 0;
}

void* Launch::take(std::size_t bytes) {
  if (bytes == 0) fail("scratch", "bytes is 0, but must be positive");
  // Room first, so that no block is lost if there is none.
  if (blocks_.size() == blocks_.capacity()) blocks_.reserve(2 * blocks_.size() + 8);
  return blocks_.emplace_back(Block{context_.allocator->allocate(bytes, context_.stream), bytes}).buffer;
}

View Launch::scratch(const Dims& shape, DType dtype) {
  const auto bytes = static_cast<std::size_t>(checked_bytes("scratch", shape, dtype));
  return {take(bytes), 0, dtype, context_.device, shape, contiguous_strides(shape)};
}

View Launch::scratch_like(const View& view) {
  View result = with_geometry(view, view.shape, contiguous_strides(view.shape));
  result.buffer = scratch(view.shape, view.dtype).buffer;
  result.offset = 0;
  return result;
}

View Launch::uploaded(const void* source, const Dims& shape, DType dtype) {
  const View view = scratch(shape, dtype);
  runtime_.write(context_, view, source);
  return view;
}

View Launch::packed_input(const View& view) {
  if (!view.defined || view.is_contiguous()) return view;
  const View packed = scratch_like(view);
  copy(view, packed);
  return packed;
}

View Launch::packed_output(const View& view) {
  if (view.is_contiguous()) return view;
  return staged_.emplace_back(Staged{scratch_like(view), view}).scratch;
}

View Launch::input(const View& view, Groups groups) {
  bool fits = false;
  const View direct = merged(view, groups, fits);
  if (fits) return direct;
  return with_geometry(packed_input(permuted(view, groups)), direct.shape, contiguous_strides(direct.shape));
}

View Launch::output(const View& view, Groups groups) {
  bool fits = false;
  const View direct = merged(view, groups, fits);
  if (fits) return direct;
  return with_geometry(packed_output(permuted(view, groups)), direct.shape, contiguous_strides(direct.shape));
}

void Launch::finish() {
  for (const Staged& each : staged_) copy(each.scratch, each.target);
  staged_.clear();
}

void Launch::invoke(Contract contract, std::span<const View> inputs, std::span<const View> outputs,
                    const void* attributes) {
  const sternway_kernel& kernel = kernels().at(contract, inputs[0].dtype);
  const bool lacks_target = is_float8(outputs[0].dtype) && !kernels().has(contract, outputs[0].dtype);
  if (kernel.function == nullptr || lacks_target) {
    throw UnservedCall(join("this call needs a '", contract, "' kernel for ",
                            (lacks_target ? outputs : inputs)[0].dtype, ", which ", runtime_.name(),
                            " lacks"));
  }
  std::vector<sternway_view> views;
  std::vector<const sternway_view*> pointers;
  views.reserve(inputs.size() + outputs.size());
  pointers.reserve(views.capacity());
  for (const auto list : {inputs, outputs}) {
    for (const View& view : list)
      pointers.push_back(view.defined ? &views.emplace_back(c_view(view)) : nullptr);
  }
  Call call{{sizeof(sternway_call), nullptr, nullptr, pointers.data(), std::ssize(inputs),
             pointers.data() + inputs.size(), std::ssize(outputs), attributes, Call::give_scratch,
             Call::give_upload},
            this};
  runtime_.run(context_, contract, kernel, call);
}

void Launch::run(Contract contract, std::span<const View> inputs, std::span<const View> outputs,
                 const void* attributes) {
  if (try_stand_in(*this, contract, inputs, outputs, attributes)) return;
  if (!needs_contiguous(contract, inputs[0].dtype)) return invoke(contract, inputs, outputs, attributes);
  Launch staging(context_);
  std::vector<View> packed_inputs;
  std::vector<View> packed_outputs;
  for (const View& view : inputs) packed_inputs.push_back(staging.packed_input(view));
  for (const View& view : outputs) packed_outputs.push_back(staging.packed_output(view));
  staging.invoke(contract, packed_inputs, packed_outputs, attributes);
  staging.finish();
}

void Launch::map(Contract contract, const View& a, const View& output) {
  const auto views = flattened(a, a, output);
  run(contract, {&views[0], 1}, {&views[2], 1});
}

void Launch::map(Contract contract, const View& a, const View& b, const View& output) {
  const auto views = flattened(a, b, output);
  run(contract, {&views[0], 2}, {&views[2], 1});
}

void Launch::copy(const View& source, const View& target) {
  const auto views = flattened(source, source, target);
  if (views[0].is_contiguous() && views[2].is_contiguous() && runtime_.try_copy(context_, views[0], views[2]))
    return;
  run("copy", {&views[0], 1}, {&views[2], 1});
}

void Launch::fill(const View& target, std::uint64_t bits) {
  const std::array<std::uint64_t, 2> widest{bits};
  View element = uploaded(widest.data(), {}, target.dtype);
  for (int axis = 0; axis < target.rank(); ++axis) {
    element.shape.push_back(1);
    element.strides.push_back(0);
  }
  copy(element, target);
}

}  // namespace sternway::plugin
