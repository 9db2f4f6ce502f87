// What the CUDA runtime does to a thread's context, and on a GPU without memory pools.
#include <cuda_runtime.h>

#include <cstdio>

#include "sternway/sternway.h"

namespace sw = sternway;

int main() {
  int failures = 0;
  const auto expect = [&](bool holds, const char* what) {
    if (holds) return;
    std::puts(what);
    ++failures;
  };
  const sw::Device second{sw::Backend::cuda, 1};
  const auto halves = [&] { return sw::softmax(sw::Tensor::zeros({2}, sw::DType::float32, second)); };

  expect(sw::devices().size() == 3 && !cuda_shim::contexts[1].created, "listing devices made a context");
  expect(halves().to_vector<float>() == std::vector{0.5F, 0.5F}, "softmax is wrong without pools");
  sw::empty_cache();
  expect(!cuda_shim::contexts[0].created, "a call on cuda:1 made a context on cuda:0");
  expect(cuda_shim::current_context == nullptr, "a fresh thread was left with a context");

  cudaSetDevice(0);
  halves();
  expect(cuda_shim::current_context == &cuda_shim::contexts[0], "the caller's context was not put back");

  try {
    const sw::ContextScope scope({second, cuda_shim::capturing_stream});
    halves();
    expect(false, "a cached block went into a graph");
  } catch (const sw::DeviceError& error) {
    expect(std::string_view(error.what()).find("no memory pools") != std::string_view::npos, error.what());
  }
  return failures;
}
