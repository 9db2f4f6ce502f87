#include "log_mel.h"

#include <sternway/ops.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace digits {
namespace {

constexpr double kLowestHertz = 60;
constexpr double kHighestHertz = 3900;

/// Band b rises from edge b to edge b + 1 and falls to edge b + 2.
double edge_hertz(int edge) {
  // The mel scale is the logarithm of 700 + f.
  const double ratio = (700 + kHighestHertz) / (700 + kLowestHertz);
  return (700 + kLowestHertz) * std::pow(ratio, edge / (kMelBands + 1.0)) - 700;
}

}  // namespace

LogMel::LogMel() {
  for (int i = 0; i < kWindowLength; ++i) {
    window_[i] = 0.5 - 0.5 * std::cos(2 * std::numbers::pi * i / kWindowLength);
  }
  const auto edge_bin = [](int edge) { return edge_hertz(edge) * kFftLength / kSampleRate; };
  for (int b = 0; b < kMelBands; ++b) {
    const double low = edge_bin(b), centre = edge_bin(b + 1), high = edge_bin(b + 2);
    bands_[b].first_bin = static_cast<int>(low) + 1;
    for (int bin = bands_[b].first_bin; bin < high; ++bin) {
      bands_[b].weights.push_back(std::min((bin - low) / (centre - low), (high - bin) / (high - centre)));
    }
  }
  // A measured plan would vary from run to run, and the last bits of the features with it.
  plan_ = fftwf_plan_dft_r2c_1d(kFftLength, windowed_.data(),
                                reinterpret_cast<fftwf_complex*>(spectrum_.data()), FFTW_ESTIMATE);
}

LogMel::~LogMel() { fftwf_destroy_plan(plan_); }

std::vector<float> LogMel::operator()(const Samples& samples) {
  const sternway::Tensor frames =
      sternway::frame(sternway::Tensor::from_values(samples), kWindowLength, kHopLength, {.axis = 0});
  std::vector<float> features;
  features.reserve(frames.shape()[0] * kMelBands);
  for (std::int64_t f = 0; f < frames.shape()[0]; ++f) {
    const float* frame = frames.data<float>() + f * kWindowLength;
    for (int i = 0; i < kWindowLength; ++i) windowed_[i] = frame[i] * window_[i];
    fftwf_execute(plan_);
    for (const Band& band : bands_) {
      float power = 0;
      int bin = band.first_bin;
      for (const float weight : band.weights) power += weight * std::norm(spectrum_[bin++]);
      features.push_back((std::log(power + 1e-6f) + 5) / 4);
    }
  }
  return features;
}

}  // namespace digits
