// The acoustic model: five convolutions over time, then a score for each class.
#pragma once

#include <sternway/values.h>

#include <cstdint>
#include <random>
#include <vector>

namespace digits {

class Network {
 public:
  explicit Network(std::mt19937& random);

  /// From features [B, T * kMelBands] to logits [B, output_frames(T), kClassCount].
  sternway::Tensor operator()(const sternway::Tensor& features) const;

  std::int64_t output_frames(std::int64_t input_frames) const;

  sternway::TensorArray parameters() const;

 private:
  /// Maps each `window` frames of `channels` values to one frame, moving on by `hop` frames.
  struct Layer {
    std::int64_t window;
    std::int64_t hop;
    std::int64_t channels;
    sternway::Tensor weights;
    sternway::Tensor offsets;
  };

  std::vector<Layer> layers_;
};

}  // namespace digits
