#include "network.h"

#include <sternway/ops.h>

#include <array>
#include <cmath>
#include <utility>

#include "log_mel.h"
#include "operators.h"
#include "transcript.h"

namespace digits {
namespace {

using sternway::Tensor;

constexpr std::int64_t kHiddenChannels = 128;
// An output frame comes every 80 ms and hears 0.8 s.
constexpr std::array<std::pair<int, int>, 5> kWindowsAndHops{{{5, 2}, {3, 2}, {3, 2}, {5, 1}, {5, 1}}};

Tensor normal_parameter(const sternway::Dims& shape, float deviation, std::mt19937& random) {
  std::normal_distribution normal(0.0f, deviation);
  std::vector<float> values(shape.product());
  for (float& value : values) value = normal(random);
  return Tensor::from_values(values, shape).set_requires_grad();
}

}  // namespace

Network::Network(std::mt19937& random) {
  std::int64_t channels = kMelBands;
  const auto add_layer = [&](std::int64_t window, std::int64_t hop, std::int64_t outputs, float deviation) {
    layers_.push_back({window, hop, channels,
                       normal_parameter({window * channels, outputs}, deviation, random),
                       Tensor::zeros({outputs}).set_requires_grad()});
    channels = outputs;
  };
  for (const auto& [window, hop] : kWindowsAndHops) {
    add_layer(window, hop, kHiddenChannels, std::sqrt(2.0f / (window * channels)));  // He's initialisation
  }
  add_layer(1, 1, kClassCount, 0.01f);
}

Tensor Network::operator()(const Tensor& features) const {
  Tensor x = features;
  for (const Layer& layer : layers_) {
    // With a sequence's frames end to end, a window of them is one run of elements, so a convolution is
    // `frame` and one matrix product.
    const std::int64_t pad = layer.window / 2 * layer.channels;
    const Tensor windows = sternway::frame(x, layer.window * layer.channels, layer.hop * layer.channels,
                                           {.pad = {pad, pad}, .frames_first = true});
    const bool hidden = &layer != &layers_.back();
    x = bias(matmul(windows, layer.weights, {.flatten = hidden}), layer.offsets);
    if (hidden) x = relu(x);
  }
  return x;
}

std::int64_t Network::output_frames(std::int64_t input_frames) const {
  std::int64_t frames = input_frames;
  for (const Layer& layer : layers_) frames = (frames + layer.hop - 1) / layer.hop;
  return frames;
}

sternway::TensorArray Network::parameters() const {
  sternway::TensorArray all;
  for (const Layer& layer : layers_) all.insert(all.end(), {layer.weights, layer.offsets});
  return all;
}

}  // namespace digits
