// What the common table does not ask of the OpenCL plug-in.
#include <cmath>
#include <cstdio>
#include <vector>

#include "sternway/context.h"
#include "sternway/ops.h"
#include "sternway/plugin_host.h"

namespace {

namespace sw = sternway;

/// A stream that waits for another sees the end of a long chain of work on it.
bool a_stream_waits(sw::Device device) {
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
  if (sw::assign(y).to_vector<float>() == std::vector<float>(kLength, 1.0F / kLength)) return true;
  std::puts("the reader did not see the writer's result");
  return false;
}

/// Log-weights of 0 for the blank and the only label give each of the T (T + 1) / 2 paths a weight of 1,
/// however high an unused class lies. The kernels take every score relative to that class.
bool an_unused_class_costs_no_digits(sw::Device device) {
  constexpr int kFrames = 200;
  // A few roundings to float32 in each frame.
  constexpr double kTolerance = kFrames * 0x1p-22;
  const double expected = -std::log(kFrames * (kFrames + 1) / 2.0);
  bool right = true;
  // At 5e4 the total's exponent is too long for a float, and 1e9 takes the exact route.
  for (const float level : {30.0F, 1e3F, 5e4F, 1e9F}) {
    std::vector<float> scores;
    for (int t = 0; t < kFrames; ++t) scores.insert(scores.end(), {0, 0, level * (1 + t / 97.0F)});
    const sw::Tensor loss =
        sw::ctc_loss(sw::Tensor::from_values(scores, {kFrames, 1, 3}).to(device),
                     sw::Tensor::from_values(std::vector{1}, {1, 1}), {}, {}, {.from_logits = false});
    const float got = loss.to_vector<float>()[0];
    if (std::abs(got - expected) <= kTolerance) continue;
    std::printf("beside a class at %g the loss is %.8g, not %.8g\n", level, got, expected);
    right = false;
  }
  return right;
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 2) return 2;
  const sw::Device device = sw::load_plugin(arguments[1]).front();
  const bool waits = a_stream_waits(device);
  return an_unused_class_costs_no_digits(device) && waits ? 0 : 1;
}
