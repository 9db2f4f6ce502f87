#include "adam.h"

#include <cmath>

namespace digits {
namespace {

constexpr float kMeanDecay = 0.9f;
constexpr float kSquareDecay = 0.98f;
constexpr float kEpsilon = 1e-8f;

}  // namespace

Adam::Adam(const sternway::TensorArray& parameters) {
  for (const sternway::Tensor& parameter : parameters) {
    const std::vector<float> zeros(parameter.numel());
    states_.push_back({parameter, zeros, zeros});
  }
}

void Adam::step(float learning_rate) {
  // Both averages start at zero; these factors undo that bias.
  ++steps_;
  const float rate = learning_rate / (1 - std::pow(kMeanDecay, steps_));
  const float square_scale = 1 / (1 - std::pow(kSquareDecay, steps_));
  for (auto& [parameter, mean, mean_square] : states_) {
    const sternway::Tensor gradient = parameter.grad();
    const float* grad = gradient.data<float>();
    float* value = parameter.data<float>();
    for (std::size_t i = 0; i < mean.size(); ++i) {
      mean[i] += (1 - kMeanDecay) * (grad[i] - mean[i]);
      mean_square[i] += (1 - kSquareDecay) * (grad[i] * grad[i] - mean_square[i]);
      value[i] -= rate * mean[i] / (std::sqrt(square_scale * mean_square[i]) + kEpsilon);
    }
    parameter.mark_modified();
    parameter.clear_grad();
  }
}

}  // namespace digits
