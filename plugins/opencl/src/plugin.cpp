// The tables of sternway/plugin.h.
#include <algorithm>

#include "operators.h"

namespace sternway_opencl {
namespace {

using Context = const sternway_context*;
using Error = sternway_error*;

template <void (*Launcher)(const Call&)>
sternway_status run(const sternway_call* call, Error error) {
  sternway_status of_host = STERNWAY_OK;
  const sternway_status own = guarded(error, [&] {
    try {
      Launcher(Call(call, error));
      // A driver may hold work back until it is flushed.
      check(clFlush(queue_of(call->context)), "clFlush");
    } catch (const Call::HostFailure& failure) {
      of_host = failure.status;
    }
  });
  return own != STERNWAY_OK ? own : of_host;
}

sternway_status register_kernels(const sternway_host* host, bool with_float64, Error error) {
  // Copies move words, so they serve float64 on any device.
  const std::uint64_t all = STERNWAY_ALL_DTYPES | STERNWAY_COMPLEX_DTYPES | STERNWAY_FLOAT8_DTYPES;
  const std::uint64_t doubles =
      STERNWAY_DTYPE_BIT(STERNWAY_FLOAT64) | STERNWAY_DTYPE_BIT(STERNWAY_COMPLEX128);
  const std::uint64_t computed = with_float64 ? all : all & ~doubles;
  const std::uint64_t complex = computed & STERNWAY_COMPLEX_DTYPES;
  const std::uint64_t floating = computed & STERNWAY_FLOATING_DTYPES;
  const struct {
    const char* name;
    std::uint64_t dtypes;
    sternway_kernel_function function;
  } offers[] = {{"copy", all, run<copy>},
                {"concat", all, run<concat>},
                {"split", all, run<split>},
                {"frame", all, run<frame>},
                {"cast", computed & ~complex, run<cast>},
                {"sum_rows", computed & STERNWAY_ALL_DTYPES, run<sum_rows>},
                {"overlap_add", floating | STERNWAY_INTEGER_DTYPES, run<overlap_add>},
                {"add", floating, run<add>},
                {"subtract", floating, run<subtract>},
                {"multiply", floating, run<multiply>},
                {"exp", floating, run<exponential>},
                {"reduce_sum", floating & (doubles | STERNWAY_DTYPE_BIT(STERNWAY_FLOAT32)), run<reduce_sum>},
                {"logsumexp", complex, run<complex_logsumexp>},
                {"logsumexp_grad", complex, run<complex_logsumexp_grad>},
                {"softmax", floating, run<softmax>},
                {"softmax_grad", floating, run<softmax_grad>},
                {"log_softmax", floating, run<log_softmax>},
                {"log_softmax_grad", floating, run<log_softmax_grad>},
                {"logsumexp", floating, run<logsumexp>},
                {"logsumexp_grad", floating, run<logsumexp_grad>},
                {"ctc_loss", floating, run<ctc_loss>},
                {"ctc_loss_and_grad", floating, run<ctc_loss>},
                {"ctc_loss_grad", floating, run<ctc_loss_grad>}};
  for (const auto& [name, dtypes, function] : offers) {
    const sternway_kernel kernel{sizeof kernel, name,   dtypes, STERNWAY_KERNEL_EXTENDED_DTYPES,
                                 function,      nullptr};
    if (const sternway_status status = host->register_kernel(host, &kernel, error)) return status;
  }
  return STERNWAY_OK;
}

sternway_status start(const sternway_host* host, void** state, Error error) {
  std::unique_ptr<Devices> devices;
  sternway_status status = guarded(error, [&] { devices = std::make_unique<Devices>(find_devices()); });
  if (status != STERNWAY_OK) return status;
  const auto has_float64 = [](const auto& device) { return device->has_float64(); };
  status = register_kernels(host, std::any_of(devices->begin(), devices->end(), has_float64), error);
  if (status == STERNWAY_OK) *state = devices.release();
  return status;
}

sternway_status stop(void* state, Error /*error*/) {
  delete static_cast<Devices*>(state);
  return STERNWAY_OK;
}

sternway_status count_devices(void* state, std::int32_t* count, Error /*error*/) {
  *count = static_cast<std::int32_t>(static_cast<Devices*>(state)->size());
  return STERNWAY_OK;
}

sternway_status synchronize_device(Context context, Error error) {
  return guarded(error, [&] { device_of(context).synchronize(); });
}

sternway_status allocate(Context context, std::size_t bytes, sternway_buffer* buffer, Error error) {
  return guarded(error, [&] { *buffer = device_of(context).allocate(bytes).release(); });
}

sternway_status release(Context /*context*/, sternway_buffer buffer, std::size_t /*bytes*/, Error error) {
  return guarded(error,
                 [&] { check(clReleaseMemObject(static_cast<cl_mem>(buffer)), "clReleaseMemObject"); });
}

void copy_bytes(Context context, sternway_buffer target, Long target_offset, sternway_buffer source,
                Long source_offset, std::size_t bytes) {
  check(clEnqueueCopyBuffer(queue_of(context), static_cast<cl_mem>(source), static_cast<cl_mem>(target),
                            source_offset, target_offset, bytes, 0, nullptr, nullptr),
        "clEnqueueCopyBuffer");
  check(clFlush(queue_of(context)), "clFlush");
}

sternway_status to_device(Context context, sternway_buffer target, Long offset, const void* source,
                          std::size_t bytes, Error error) {
  // A blocking write waits for all earlier work, so a small one goes through a buffer of its own instead.
  constexpr std::size_t kLargestStaged = 1 << 20;
  return guarded(error, [&] {
    if (bytes <= kLargestStaged) {
      return copy_bytes(context, target, offset, device_of(context).allocate(bytes, source).get(), 0, bytes);
    }
    check(clEnqueueWriteBuffer(queue_of(context), static_cast<cl_mem>(target), CL_TRUE, offset, bytes, source,
                               0, nullptr, nullptr),
          "clEnqueueWriteBuffer");
  });
}

sternway_status to_host(Context context, void* target, sternway_buffer source, Long offset, std::size_t bytes,
                        Error error) {
  return guarded(error, [&] {
    check(clEnqueueReadBuffer(queue_of(context), static_cast<cl_mem>(source), CL_TRUE, offset, bytes, target,
                              0, nullptr, nullptr),
          "clEnqueueReadBuffer");
  });
}

sternway_status on_device(Context context, sternway_buffer target, Long target_offset, sternway_buffer source,
                          Long source_offset, std::size_t bytes, Error error) {
  return guarded(error, [&] { copy_bytes(context, target, target_offset, source, source_offset, bytes); });
}

sternway_status create_stream(Context context, sternway_stream* stream, Error error) {
  return guarded(error, [&] { *stream = device_of(context).create_stream(); });
}

sternway_status destroy_stream(Context context, Error error) {
  return guarded(error, [&] { device_of(context).destroy_stream(context->stream); });
}

sternway_status synchronize_stream(Context context, Error error) {
  return guarded(error, [&] { check(clFinish(queue_of(context)), "clFinish"); });
}

sternway_status wait_for_stream(Context context, sternway_stream awaited, Error error) {
  return guarded(error, [&] {
    cl_command_queue other = device_of(context).queue(awaited);
    cl_event marker = nullptr;
    check(clEnqueueMarkerWithWaitList(other, 0, nullptr, &marker), "clEnqueueMarkerWithWaitList");
    const Owned<cl_event> owner(marker);
    check(clFlush(other), "clFlush");
    check(clEnqueueBarrierWithWaitList(queue_of(context), 1, &marker, nullptr),
          "clEnqueueBarrierWithWaitList");
  });
}

constexpr sternway_device_table kDevices{sizeof kDevices, count_devices, synchronize_device};
constexpr sternway_memory_table kMemory{sizeof kMemory, allocate, release};
constexpr sternway_copy_table kCopies{sizeof kCopies, to_device, to_host, on_device};
constexpr sternway_stream_table kStreams{sizeof kStreams, create_stream, destroy_stream, synchronize_stream,
                                         wait_for_stream};
constexpr sternway_plugin kPlugin{.size = sizeof kPlugin,
                                  .version = STERNWAY_PLUGIN_VERSION,
                                  .name = "opencl",
                                  .flags = STERNWAY_PLUGIN_THREAD_SAFE,
                                  .start = start,
                                  .stop = stop,
                                  .devices = &kDevices,
                                  .memory = &kMemory,
                                  .copies = &kCopies,
                                  .streams = &kStreams};

}  // namespace
}  // namespace sternway_opencl

sternway_status sternway_plugin_entry(std::uint32_t /*host_version*/, const sternway_plugin** plugin,
                                      sternway_error* /*error*/) {
  *plugin = &sternway_opencl::kPlugin;
  return STERNWAY_OK;
}
