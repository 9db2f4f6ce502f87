#pragma once

// Inside the plug-in a failure is an exception. `guarded` turns it into a status at the boundary.
#include <CL/cl.h>
#include <sternway/plugin.h>

#include <memory>
#include <new>
#include <stdexcept>
#include <string>
#include <type_traits>

namespace sternway_opencl {

struct Failure : std::runtime_error {
  Failure(sternway_status code, const std::string& message) : std::runtime_error(message), status(code) {}

  sternway_status status;
};

/// Throws unless `code`, which `call` returned, is CL_SUCCESS.
inline void check(cl_int code, const char* call) {
  if (code == CL_SUCCESS) return;
  const bool memory = code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_OUT_OF_HOST_MEMORY;
  throw Failure(memory ? STERNWAY_OUT_OF_MEMORY : STERNWAY_FAILED,
                std::string(call) + " gave OpenCL error " + std::to_string(code));
}

template <class Body>
sternway_status guarded(sternway_error* error, const Body& body) noexcept {
  try {
    body();
    return STERNWAY_OK;
  } catch (const Failure& failure) {
    return sternway_fail(error, failure.status, failure.what());
  } catch (const std::bad_alloc&) {
    return sternway_fail(error, STERNWAY_OUT_OF_MEMORY, "the host is out of memory");
  } catch (const std::exception& other) {
    return sternway_fail(error, STERNWAY_FAILED, other.what());
  }
}

struct Release {
  void operator()(cl_context handle) const { clReleaseContext(handle); }
  void operator()(cl_command_queue handle) const { clReleaseCommandQueue(handle); }
  void operator()(cl_mem handle) const { clReleaseMemObject(handle); }
  void operator()(cl_program handle) const { clReleaseProgram(handle); }
  void operator()(cl_kernel handle) const { clReleaseKernel(handle); }
  void operator()(cl_event handle) const { clReleaseEvent(handle); }
};

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Release>;

/// Calls one of OpenCL's clCreate functions, whose last parameter takes the error code.
template <class Create, class... Arguments>
auto create(const char* call, Create function, Arguments... arguments) {
  cl_int code = CL_SUCCESS;
  Owned<decltype(function(arguments..., &code))> handle(function(arguments..., &code));
  check(code, call);
  return handle;
}

/// The text that one of OpenCL's clGet...Info functions gives.
template <class Query, class... Arguments>
std::string info_text(const char* call, Query query, Arguments... arguments) {
  std::size_t size = 0;
  check(query(arguments..., 0, nullptr, &size), call);
  std::string text(size, '\0');
  check(query(arguments..., size, text.data(), nullptr), call);
  if (!text.empty()) text.pop_back();
  return text;
}

}  // namespace sternway_opencl
