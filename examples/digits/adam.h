// The optimiser.
#pragma once

#include <sternway/values.h>

#include <vector>

namespace digits {

class Adam {
 public:
  /// `parameters` are contiguous float32 tensors.
  explicit Adam(const sternway::TensorArray& parameters);

  /// Moves every parameter against its gradient, and clears that.
  void step(float learning_rate);

 private:
  struct State {
    sternway::Tensor parameter;
    std::vector<float> mean;
    std::vector<float> mean_square;
  };

  std::vector<State> states_;
  int steps_ = 0;
};

}  // namespace digits
