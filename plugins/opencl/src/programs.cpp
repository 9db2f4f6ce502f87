#include "programs.h"

#include <cstdlib>
#include <vector>

namespace sternway_opencl {
namespace {

const char* text_of(std::string_view file) {
  static constexpr std::pair<std::string_view, const char*> kFiles[] = {
#include "kernel_files.inc"
  };
  for (const auto& [name, text] : kFiles) {
    if (name == file) return text;
  }
  throw Failure(STERNWAY_FAILED, "the library was built without " + std::string(file));
}

struct Recipe {
  std::string name;
  /// After those that every program starts with.
  std::vector<std::string_view> files;
};

Recipe recipe_of(Program program) {
  switch (program) {
    case Program::copy:
      return {"copy", {"tiles.cl", "copy.cl"}};
    case Program::arithmetic:
      return {"arithmetic", {"tiles.cl", "cast.cl", "sums.cl", "arithmetic.cl"}};
    case Program::softmax:
      return {"softmax", {"exp.cl", "teams.cl", "softmax.cl"}};
    default:
      return {"CTC",
              {"exp.cl", "teams.cl", "ctc_weights.cl", "ctc_batch.cl", "ctc_exact.cl", "ctc_frames.cl",
               "ctc_lattice.cl", "ctc_losses.cl", "ctc_posteriors.cl"}};
  }
}

}  // namespace

Owned<cl_program> Programs::build(Program program, bool in_float64) const {
  const Recipe recipe = recipe_of(program);
  std::vector<const char*> texts{text_of("plans.h"), text_of("prelude.cl"), text_of("elements.cl")};
  for (const std::string_view file : recipe.files) texts.push_back(text_of(file));
  auto built = create("clCreateProgramWithSource", clCreateProgramWithSource, context_,
                      static_cast<cl_uint>(texts.size()), texts.data(), nullptr);

  // Some drivers count their warnings on the process's standard error.
  std::string options = "-cl-std=CL1.2 -w -DGROUP=" + std::to_string(geometry_.group) +
                        " -DLANES=" + std::to_string(geometry_.lanes) +
                        " -DDOUBLE=" + (in_float64 ? "1" : "0");
  if (const char* more = std::getenv("STERNWAY_OPENCL_OPTIONS")) options.append(" ").append(more);
  const cl_int code = clBuildProgram(built.get(), 1, &device_, options.c_str(), nullptr, nullptr);
  if (code == CL_SUCCESS) return built;
  throw Failure(STERNWAY_FAILED, "the " + recipe.name + " program did not build with the options '" +
                                     options + "' (OpenCL error " + std::to_string(code) +
                                     "). The compiler's log:\n" +
                                     info_text("clGetProgramBuildInfo", clGetProgramBuildInfo, built.get(),
                                               device_, CL_PROGRAM_BUILD_LOG));
}

void Programs::launch(cl_command_queue queue, KernelName kernel, std::int64_t groups,
                      std::span<const Argument> arguments) {
  Entry& entry = entries_[static_cast<std::size_t>(kernel.program)][kernel.in_float64 ? 1 : 0];
  const std::lock_guard lock(entry.mutex);
  if (!entry.program) entry.program = build(kernel.program, kernel.in_float64);
  Owned<cl_kernel>& object = entry.kernels[kernel.name];
  if (!object) object = create("clCreateKernel", clCreateKernel, entry.program.get(), kernel.name);

  for (cl_uint index = 0; const Argument& argument : arguments) {
    check(clSetKernelArg(object.get(), index++, argument.size, argument.value), "clSetKernelArg");
  }
  const auto local = static_cast<std::size_t>(geometry_.group);
  const std::size_t global = local * static_cast<std::size_t>(groups);
  check(clEnqueueNDRangeKernel(queue, object.get(), 1, nullptr, &global, &local, 0, nullptr, nullptr),
        kernel.name);
}

}  // namespace sternway_opencl
