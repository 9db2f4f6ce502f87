// Preloaded, this fails the first REFUSED_CONTEXTS calls of clCreateContext, as a GPU in exclusive use does.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>

#include <cstdlib>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
cl_context clCreateContext(const cl_context_properties* properties, cl_uint count,
                           const cl_device_id* devices,
                           void (*notify)(const char*, const void*, size_t, void*), void* user_data,
                           cl_int* status) {
  static long refusals = std::strtol(std::getenv("REFUSED_CONTEXTS"), nullptr, 10);
  if (refusals-- > 0) {
    *status = CL_DEVICE_NOT_AVAILABLE;
    return nullptr;
  }
  void* const real = dlsym(dlopen("libOpenCL.so.1", RTLD_LAZY), "clCreateContext");
  return reinterpret_cast<decltype(&clCreateContext)>(real)(properties, count, devices, notify, user_data,
                                                            status);
}
