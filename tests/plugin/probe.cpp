#include "probe.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <string>
#include <vector>

extern "C" decltype(sternway_plugin_entry) example_plugin_entry;

namespace {

using std::int64_t;
using Context = const sternway_context*;
using Error = sternway_error*;

struct Allocation {
  sternway_buffer inner;
  int64_t bytes;
  /// Used since the latest `synchronize`.
  bool busy = false;
};

/// A table as a later plugin.h would have it.
template <class Table>
struct Longer {
  Table table;
  std::uint64_t added = ~std::uint64_t{0};
};

struct Variant {
  std::string name;
  Longer<sternway_plugin> plugin;
  Longer<sternway_device_table> devices;
  Longer<sternway_memory_table> memory;
  Longer<sternway_copy_table> copies;
  Longer<sternway_stream_table> streams;
};

struct State {
  Probe probe;
  const sternway_plugin* example = nullptr;
  std::deque<Variant> variants;
  std::deque<sternway_kernel> kernels;
  sternway_kernel copy{};
  const sternway_host* host = nullptr;
  /// Handles are consecutive small numbers, so that a host that adds an offset to one goes wrong at once.
  std::map<sternway_buffer, Allocation> buffers;
  std::uintptr_t last_handle = 0;
  std::atomic<int> callers{0};
};

State& state = *new State;
Probe& probe = state.probe;
thread_local int depth = 0;

bool is_variant(const char* name) { return state.variants.back().name == name; }

void expect(bool promise, const char* breach) {
  if (!promise) probe.breach = breach;
}

template <class Work>
sternway_status counted(const char* name, Context context, Error error, const Work& work) {
  if (depth++ == 0) expect(state.callers++ == 0, "two calls at once");
  if (context != nullptr) {
    expect(context->state == &state, "the wrong state");
    probe.device = context->device;
    probe.stream = context->stream;
  }
  const bool fails = ++probe.calls == probe.failing_call;
  if (fails) probe.failed = name;
  const sternway_status status = fails ? sternway_fail(error, probe.failure, "injected fault") : work();
  if (--depth == 0) --state.callers;
  return status;
}

sternway_buffer inner(sternway_buffer handle, int64_t begin, int64_t end) {
  Allocation& allocation = state.buffers.at(handle);
  expect(begin >= 0 && begin < end && end <= allocation.bytes, "an access outside a buffer");
  allocation.busy = true;
  return allocation.inner;
}

sternway_status allocate(Context context, size_t size, sternway_buffer* handle, Error error) {
  return counted("allocate", context, error, [&]() -> sternway_status {
    Allocation made{nullptr, static_cast<int64_t>(size)};
    if (made.bytes > probe.capacity - probe.live_bytes)
      return sternway_fail(error, STERNWAY_OUT_OF_MEMORY, "full");
    if (const auto status = state.example->memory->allocate(context, size, &made.inner, error)) return status;
    *handle = reinterpret_cast<void*>(++state.last_handle);
    state.buffers.emplace(*handle, made);
    ++probe.allocations;
    probe.live_bytes += made.bytes;
    return STERNWAY_OK;
  });
}

// This and `destroy` let go even when they fail, since the host will not ask again.
sternway_status release(Context context, sternway_buffer handle, size_t size, Error error) {
  const Allocation allocation = state.buffers.at(handle);
  expect(allocation.bytes == static_cast<int64_t>(size), "a release of another size");
  state.buffers.erase(handle);
  probe.live_bytes -= allocation.bytes;
  state.example->memory->release(context, allocation.inner, size, error);
  expect(!allocation.busy, "a release before a synchronize");
  return counted("release", context, error, [] { return STERNWAY_OK; });
}

sternway_status to_device(Context context, sternway_buffer target, int64_t at, const void* source,
                          size_t size, Error error) {
  return counted("to_device", context, error, [&] {
    return state.example->copies->to_device(context, inner(target, at, at + size), at, source, size, error);
  });
}

sternway_status to_host(Context context, void* target, sternway_buffer source, int64_t at, size_t size,
                        Error error) {
  return counted("to_host", context, error, [&] {
    return state.example->copies->to_host(context, target, inner(source, at, at + size), at, size, error);
  });
}

sternway_status on_device(Context context, sternway_buffer target, int64_t to, sternway_buffer source,
                          int64_t from, size_t size, Error error) {
  return counted("on_device", context, error, [&] {
    std::vector<char> bytes(size);
    const sternway_copy_table& copies = *state.example->copies;
    copies.to_host(context, bytes.data(), inner(source, from, from + size), from, size, error);
    return copies.to_device(context, inner(target, to, to + size), to, bytes.data(), size, error);
  });
}

sternway_status count(void* /*state*/, std::int32_t* devices, Error error) {
  return counted("count", nullptr, error, [&] {
    *devices = is_variant("no_devices") ? 0 : 2;
    return STERNWAY_OK;
  });
}

sternway_status synchronize(Context context, Error error) {
  for (auto& entry : state.buffers) entry.second.busy = false;
  return counted("synchronize", context, error, [] { return STERNWAY_OK; });
}

sternway_status create(Context context, sternway_stream* stream, Error error) {
  return counted("create", context, error, [&] {
    *stream = reinterpret_cast<void*>(++state.last_handle);
    ++probe.live_streams;
    return STERNWAY_OK;
  });
}

sternway_status destroy(Context context, Error error) {
  --probe.live_streams;
  return counted("destroy", context, error, [] { return STERNWAY_OK; });
}

sternway_status wait_for(Context context, sternway_stream /*awaited*/, Error error) {
  return counted("wait", context, error, [] { return STERNWAY_OK; });
}

/// Runs one of the example's kernels on the buffers behind the handles.
sternway_status run_inner(const sternway_kernel& kernel, sternway_call call, Error error) {
  std::deque<sternway_view> views;
  std::vector<const sternway_view*> pointers;
  for (int64_t i = 0; i < call.input_count + call.output_count; ++i) {
    sternway_view& view =
        views.emplace_back(i < call.input_count ? *call.inputs[i] : *call.outputs[i - call.input_count]);
    int64_t begin = view.offset;
    int64_t end = view.offset + view.element_size;
    for (int axis = 0; axis < view.rank; ++axis)
      (view.strides[axis] < 0 ? begin : end) +=
          (view.shape[axis] - 1) * view.strides[axis] * view.element_size;
    expect(view.rank >= 1 && view.count >= 1, "an empty or 0-D view");
    expect(kernel.flags == 0 || view.contiguous != 0, "a view that is not contiguous");
    view.buffer = inner(view.buffer, begin, end);
    pointers.push_back(&view);
  }
  call.inputs = pointers.data();
  call.outputs = pointers.data() + call.input_count;
  call.user_data = kernel.user_data;
  return kernel.function(&call, error);
}

sternway_status run_wrapped(const sternway_call* call, Error error) {
  const auto& kernel = *static_cast<const sternway_kernel*>(call->user_data);
  return counted(kernel.name, call->context, error, [&] { return run_inner(kernel, *call, error); });
}

/// No softmax: it writes 42, through both kinds of scratch, to show that it ran. It declines `safe`.
sternway_status marked_softmax(const sternway_call* call, Error error) {
  return counted("softmax", call->context, error, [&]() -> sternway_status {
    if (static_cast<const sternway_slice_attributes*>(call->attributes)->safe != 0)
      return sternway_fail(error, STERNWAY_NOT_SUPPORTED, "safe");
    const float mark = 42;
    sternway_view source = *call->outputs[0];
    source.offset = 0;
    std::memset(source.strides, 0, sizeof source.strides);
    sternway_buffer unused = nullptr;
    if (const auto status = call->take_scratch(call, 1000, &unused, error)) return status;
    if (const auto status = call->upload(call, &mark, sizeof mark, &source.buffer, error)) return status;
    const sternway_view* const input = &source;
    sternway_call copy = *call;
    copy.inputs = &input;
    return run_inner(state.copy, copy, error);
  });
}

std::uint16_t to_half(float value, int fraction_bits) {
  const int bias = (1 << (14 - fraction_bits)) - 1;
  const int infinity = (2 * bias + 1) << fraction_bits;
  if (std::isnan(value)) return 0x7fff;
  const int exponent = std::max(std::ilogb(value), 1 - bias);
  // The leading bit of the significand adds 1 to the exponent's field, and so does a carry.
  const int bits =
      exponent > bias
          ? infinity
          : ((exponent + bias - 1) << fraction_bits) +
                static_cast<int>(std::nearbyint(std::ldexp(std::abs(value), fraction_bits - exponent)));
  return static_cast<std::uint16_t>(bits | (std::signbit(value) ? 0x8000 : 0));
}

float from_half(std::uint16_t bits, int fraction_bits) {
  const int bias = (1 << (14 - fraction_bits)) - 1;
  const int field = (bits & 0x7fff) >> fraction_bits;
  const int fraction = bits & ((1 << fraction_bits) - 1);
  const auto significand = static_cast<float>(fraction + (field > 0 ? 1 << fraction_bits : 0));
  const float special = fraction == 0 ? INFINITY : NAN;
  const float size =
      field > 2 * bias ? special : std::ldexp(significand, std::max(field, 1) - bias - fraction_bits);
  return (bits & 0x8000) != 0 ? -size : size;
}

/// Between float32 and the half types only.
sternway_status cast(const sternway_call* call, Error error) {
  const sternway_view& x = *call->inputs[0];
  const sternway_view& y = *call->outputs[0];
  const bool narrows = x.dtype == STERNWAY_FLOAT32;
  const sternway_dtype half = narrows ? y.dtype : x.dtype;
  if ((half != STERNWAY_FLOAT16 && half != STERNWAY_BFLOAT16) || (!narrows && y.dtype != STERNWAY_FLOAT32))
    return sternway_fail(error, STERNWAY_NOT_SUPPORTED, "only between float32 and the half types");
  const int fraction_bits = half == STERNWAY_FLOAT16 ? 10 : 7;
  std::vector<float> wide(x.count);
  std::vector<std::uint16_t> narrow(x.count);
  void* const source = narrows ? static_cast<void*>(wide.data()) : narrow.data();
  const void* const result = narrows ? static_cast<void*>(narrow.data()) : wide.data();
  state.example->copies->to_host(call->context, source, x.buffer, x.offset, x.count * x.element_size, error);
  for (int64_t i = 0; i < x.count; ++i) {
    if (narrows) narrow[i] = to_half(wide[i], fraction_bits);
    if (!narrows) wide[i] = from_half(narrow[i], fraction_bits);
  }
  return state.example->copies->to_device(call->context, y.buffer, y.offset, result, y.count * y.element_size,
                                          error);
}

sternway_status register_wrapped(const sternway_host* /*host*/, const sternway_kernel* given, Error error) {
  const std::string name = given->name;
  if (name == "log" && is_variant("no_log")) return STERNWAY_OK;
  sternway_kernel& kept = state.kernels.emplace_back(*given);
  if (name == "copy") state.copy = kept;
  if (name != "copy" && is_variant("halves")) kept.flags = STERNWAY_KERNEL_NEEDS_CONTIGUOUS;
  Longer<sternway_kernel> outer{
      {sizeof(sternway_kernel), kept.name, kept.dtypes, kept.flags, run_wrapped, &kept}};
  if (is_variant("newer")) {
    outer.table.size = sizeof outer;
    outer.table.dtypes |= STERNWAY_DTYPE_BIT(40);
  }
  return state.host->register_kernel(state.host, &outer.table, error);
}

sternway_status register_extras(const sternway_host* host, Error error) {
  constexpr std::uint64_t kFloat32 = STERNWAY_DTYPE_BIT(STERNWAY_FLOAT32);
  sternway_kernel kernel{sizeof kernel, "softmax", kFloat32, 0, marked_softmax, nullptr};
  if (is_variant("fused")) {
    kernel.size = offsetof(sternway_kernel, user_data);
    return host->register_kernel(host, &kernel, error);
  }
  if (is_variant("halves")) {
    const std::uint64_t dtypes = STERNWAY_FLOATING_DTYPES & ~STERNWAY_DTYPE_BIT(STERNWAY_FLOAT64);
    kernel = {sizeof kernel, "cast", dtypes, 0, cast, nullptr};
    return register_wrapped(host, &kernel, error);
  }
  if (is_variant("newer")) {
    kernel.flags = 1 << 20;
    expect(host->register_kernel(host, &kernel, error) == STERNWAY_NOT_SUPPORTED,
           "an unknown flag was taken");
    kernel = {sizeof kernel, "added_later", kFloat32, 0, marked_softmax, nullptr};
    expect(host->register_kernel(host, &kernel, error) == STERNWAY_NOT_SUPPORTED,
           "an unknown name was taken");
  }
  if (is_variant("two_kernels")) {
    kernel.name = "exp";
    host->register_kernel(host, &kernel, error);  // takes no notice of the failure
  }
  return STERNWAY_OK;
}

sternway_status start(const sternway_host* host, void** own_state, Error error) {
  if (is_variant("forks")) {  // as a driver does to run a helper program
    const pid_t child = fork();
    if (child == 0) _exit(0);
    waitpid(child, nullptr, 0);
  }
  state.host = host;
  const sternway_host relay{sizeof relay, host->version, register_wrapped};
  if (const auto status = state.example->start(&relay, own_state, error)) return status;
  if (const auto status = register_extras(host, error)) return status;
  // It fails last, when there are kernels to take back.
  return counted("start", nullptr, error, [&]() -> sternway_status {
    if (is_variant("no_driver")) return sternway_fail(error, STERNWAY_FAILED, "the driver is missing \xff");
    *own_state = &state;
    ++probe.running;
    return STERNWAY_OK;
  });
}

sternway_status stop(void* /*state*/, Error error) {
  --probe.running;
  return counted("stop", nullptr, error, [] { return STERNWAY_OK; });
}

const sternway_plugin* make_variant(const std::string& name) {
  Variant& made = state.variants.emplace_back(Variant{name, {}, {}, {}, {}, {}});
  const size_t added = name == "newer" ? sizeof(std::uint64_t) : 0;
  auto& devices = made.devices.table = {sizeof(sternway_device_table) + added, count, synchronize};
  auto& memory = made.memory.table = {sizeof(sternway_memory_table) + added, allocate, release};
  auto& copies = made.copies.table = {sizeof(sternway_copy_table) + added, to_device, to_host, on_device};
  auto& streams =
      made.streams.table = {sizeof(sternway_stream_table) + added, create, destroy, synchronize, wait_for};
  auto& plugin = made.plugin.table = {sizeof(sternway_plugin) + added,
                                      STERNWAY_PLUGIN_VERSION,
                                      made.name.c_str(),
                                      0,
                                      start,
                                      stop,
                                      &devices,
                                      &memory,
                                      &copies,
                                      &streams};
  if (name == "newer") plugin.flags = 1 << 20;
  if (name == "older") {
    plugin.size = offsetof(sternway_plugin, streams);
    copies.size = offsetof(sternway_copy_table, on_device);
  }
  if (name == "no_wait") streams.size = offsetof(sternway_stream_table, wait);
  if (name == "version_2") plugin.version = 2;
  if (name == "too_short") plugin.size = offsetof(sternway_plugin, memory);
  if (name == "odd_size") --copies.size;
  if (name == "no_release") memory.release = nullptr;
  return name == "no_table" ? nullptr : &plugin;
}

}  // namespace

Probe* probe_controls() { return &probe; }

sternway_status sternway_plugin_entry(std::uint32_t host_version, const sternway_plugin** plugin,
                                      Error error) {
  return counted("sternway_plugin_entry", nullptr, error, [&]() -> sternway_status {
    const char* const name = std::getenv("PROBE_VARIANT");
    *plugin = make_variant(name != nullptr ? name : "probe");
    if (is_variant("refuses_host")) return sternway_fail(error, STERNWAY_NOT_SUPPORTED, "too old");
    return example_plugin_entry(host_version, &state.example, error);
  });
}
