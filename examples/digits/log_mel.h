// The features that the network sees.
#pragma once

#include <fftw3.h>

#include <array>
#include <complex>
#include <cstdint>
#include <vector>

#include "audio.h"

namespace digits {

inline constexpr int kMelBands = 24;

/// Log power in bands that are evenly spaced on the mel scale, for 25 ms of audio every 10 ms.
class LogMel {
 public:
  LogMel();
  ~LogMel();
  LogMel(const LogMel&) = delete;
  LogMel& operator=(const LogMel&) = delete;

  /// [frames, kMelBands], scaled to about zero mean and unit variance. `samples` must fill one window.
  std::vector<float> operator()(const Samples& samples);

 private:
  static constexpr int kWindowLength = 200;
  static constexpr int kHopLength = 80;
  static constexpr int kFftLength = 256;

  /// A triangle over the spectrum, of which only the part above zero is kept.
  struct Band {
    int first_bin = 0;
    std::vector<float> weights;
  };

  std::array<float, kWindowLength> window_;
  std::array<Band, kMelBands> bands_;
  /// Stays zero past the window.
  alignas(64) std::array<float, kFftLength> windowed_{};
  alignas(64) std::array<std::complex<float>, kFftLength / 2 + 1> spectrum_;
  fftwf_plan plan_;
};

}  // namespace digits
