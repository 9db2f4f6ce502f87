// A stream that waits for another sees the end of a long chain of work on it.
#include <cstdio>
#include <vector>

#include "sternway/context.h"
#include "sternway/ops.h"
#include "sternway/plugin_host.h"

namespace sw = sternway;

int main(int count, char** arguments) {
  if (count != 2) return 2;
  const sw::Device device = sw::load_plugin(arguments[1]).front();
  const sw::PluginStream writer(device);
  const sw::PluginStream reader(device);
  constexpr int kLength = 1 << 18;
  const sw::Tensor x = sw::Tensor::zeros({kLength}, sw::DType::float32, device);
  const sw::Tensor y = sw::Tensor::zeros({kLength}, sw::DType::float32, device);
  sw::synchronize(device);
  {
    const sw::ContextScope scope({.device = device, .stream = writer.handle()});
    for (int i = 0; i < 50; ++i) sw::softmax(x, {}, x);
    sw::assign(x, y);
  }
  sw::wait_stream(device, reader.handle(), writer.handle());
  const sw::ContextScope scope({.device = device, .stream = reader.handle()});
  if (sw::assign(y).to_vector<float>() == std::vector<float>(kLength, 1.0F / kLength)) return 0;
  std::puts("the reader did not see the writer's result");
  return 1;
}
