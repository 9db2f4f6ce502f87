#include "device.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

namespace sternway_opencl {
namespace {

template <class T>
T property(cl_device_id id, cl_device_info name) {
  T value{};
  check(clGetDeviceInfo(id, name, sizeof value, &value, nullptr), "clGetDeviceInfo");
  return value;
}

std::string text_property(cl_device_id id, cl_device_info name) {
  return info_text("clGetDeviceInfo", clGetDeviceInfo, id, name);
}

bool is_processor(cl_device_id id) {
  const auto type = property<cl_device_type>(id, CL_DEVICE_TYPE);
  return (type & CL_DEVICE_TYPE_CPU) != 0 && (type & CL_DEVICE_TYPE_GPU) == 0;
}

/// The embedded profile lacks 64-bit integers and the local memory that CTC takes.
bool is_usable(cl_device_id id) {
  return property<cl_bool>(id, CL_DEVICE_AVAILABLE) != 0 &&
         property<cl_bool>(id, CL_DEVICE_COMPILER_AVAILABLE) != 0 &&
         text_property(id, CL_DEVICE_PROFILE) == "FULL_PROFILE" &&
         text_property(id, CL_DEVICE_VERSION) >= "OpenCL 1.2";
}

/// "cpu", "gpu", or empty for the device's own.
std::string asked_geometry() {
  const char* const variable = std::getenv("STERNWAY_OPENCL_GEOMETRY");
  std::string asked = variable != nullptr ? variable : "";
  if (!asked.empty() && asked != "cpu" && asked != "gpu") {
    throw Failure(STERNWAY_FAILED, "STERNWAY_OPENCL_GEOMETRY is '" + asked + "', but must be cpu or gpu");
  }
  return asked;
}

/// A processor runs a group's work-items one after another, so there a group is one item with wide vectors.
Geometry geometry_of(cl_device_id id) {
  constexpr std::size_t kGpuGroup = 128;
  const std::string asked = asked_geometry();
  if (asked.empty() ? is_processor(id) : asked == "cpu") return {.group = 1, .lanes = 8};
  const auto most = property<std::size_t>(id, CL_DEVICE_MAX_WORK_GROUP_SIZE);
  return {.group = static_cast<std::int64_t>(std::bit_floor(std::min(most, kGpuGroup))), .lanes = 4};
}

/// What one of OpenCL's clGet...IDs functions lists. They report an empty list as an error.
template <class Id, class List, class... Arguments>
std::vector<Id> listed(const char* call, List list, Arguments... arguments) {
  cl_uint count = 0;
  if (list(arguments..., 0, nullptr, &count) != CL_SUCCESS || count == 0) return {};
  std::vector<Id> ids(count);
  check(list(arguments..., count, ids.data(), nullptr), call);
  return ids;
}

}  // namespace

Device::Device(cl_device_id id)
    : id_(id),
      geometry_(geometry_of(id)),
      has_float64_(text_property(id, CL_DEVICE_EXTENSIONS).find("cl_khr_fp64") != std::string::npos),
      largest_buffer_(property<cl_ulong>(id, CL_DEVICE_MAX_MEM_ALLOC_SIZE)),
      context_(create("clCreateContext", clCreateContext, nullptr, 1U, &id_, nullptr, nullptr)),
      default_queue_(create_queue()),
      programs_(context_.get(), id, geometry_) {}

Owned<cl_mem> Device::allocate(std::size_t bytes, const void* contents) const {
  if (bytes > largest_buffer_) {
    throw Failure(STERNWAY_OUT_OF_MEMORY, "a buffer of " + std::to_string(bytes) +
                                              " bytes is needed, but the device's largest has " +
                                              std::to_string(largest_buffer_));
  }
  const cl_mem_flags flags = CL_MEM_READ_WRITE | (contents != nullptr ? CL_MEM_COPY_HOST_PTR : 0);
  return create("clCreateBuffer", clCreateBuffer, context_.get(), flags, bytes, const_cast<void*>(contents));
}

Owned<cl_command_queue> Device::create_queue() const {
  return create("clCreateCommandQueue", clCreateCommandQueue, context_.get(), id_,
                cl_command_queue_properties{0});
}

sternway_stream Device::create_stream() {
  const std::lock_guard lock(streams_mutex_);
  return streams_.emplace_back(create_queue()).get();
}

void Device::destroy_stream(sternway_stream stream) {
  const std::lock_guard lock(streams_mutex_);
  std::erase_if(streams_, [&](const auto& owned) { return owned.get() == stream; });
}

void Device::synchronize() {
  check(clFinish(default_queue_.get()), "clFinish");
  const std::lock_guard lock(streams_mutex_);
  for (const auto& stream : streams_) check(clFinish(stream.get()), "clFinish");
}

Devices find_devices() {
  asked_geometry();  // a bad setting is no fault of a device
  Devices devices;
  Devices processors;
  std::string failures;
  // A broken driver, or a GPU that another process holds, must not take the others with it.
  const auto attempt = [&](const auto& step) {
    try {
      step();
    } catch (const Failure& failure) {
      failures += std::string("; ") + failure.what();
    }
  };
  const auto platforms = listed<cl_platform_id>("clGetPlatformIDs", clGetPlatformIDs);
  for (cl_platform_id platform : platforms) {
    std::vector<cl_device_id> ids;
    attempt(
        [&] { ids = listed<cl_device_id>("clGetDeviceIDs", clGetDeviceIDs, platform, CL_DEVICE_TYPE_ALL); });
    for (cl_device_id id : ids) {
      attempt([&] {
        if (is_usable(id)) (is_processor(id) ? processors : devices).push_back(std::make_unique<Device>(id));
      });
    }
  }
  std::move(processors.begin(), processors.end(), std::back_inserter(devices));
  if (!devices.empty()) return devices;
  throw Failure(STERNWAY_FAILED,
                platforms.empty()
                    ? "no OpenCL driver is installed; PoCL (pocl-opencl-icd) runs on any processor"
                : failures.empty() ? "no device has the full profile of OpenCL 1.2 and a compiler"
                                   : "no device could be opened" + failures);
}

}  // namespace sternway_opencl
