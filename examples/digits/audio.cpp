#include "audio.h"

#include <sndfile.h>
#include <soxr.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>
#include <stdexcept>

namespace digits {

Samples resample(std::span<const float> mono, int sample_rate) {
  if (sample_rate == kSampleRate || mono.empty()) return {mono.begin(), mono.end()};
  Samples result(mono.size() * kSampleRate / sample_rate + 1);
  std::size_t written = 0;
  const soxr_error_t error = soxr_oneshot(sample_rate, kSampleRate, 1, mono.data(), mono.size(), nullptr,
                                          result.data(), result.size(), &written, nullptr, nullptr, nullptr);
  if (error != nullptr) throw std::runtime_error(error);
  result.resize(written);
  return result;
}

Samples read_audio(const std::filesystem::path& file) {
  SF_INFO info{};
  const std::unique_ptr<SNDFILE, decltype(&sf_close)> sound(sf_open(file.c_str(), SFM_READ, &info), sf_close);
  if (!sound) throw std::runtime_error(sf_strerror(nullptr));

  // Read in blocks, because the length in a header is wrong in files that were written to a pipe.
  constexpr sf_count_t kBlockFrames = 4096;
  std::vector<float> block(kBlockFrames * info.channels);
  std::vector<float> mono;
  while (const sf_count_t frames = sf_readf_float(sound.get(), block.data(), kBlockFrames)) {
    for (sf_count_t i = 0; i < frames; ++i) {
      const float* channels = &block[i * info.channels];
      mono.push_back(std::accumulate(channels, channels + info.channels, 0.0f) / info.channels);
    }
  }
  if (sf_error(sound.get()) != SF_ERR_NO_ERROR) throw std::runtime_error(sf_strerror(sound.get()));
  return resample(mono, info.samplerate);
}

Samples normalised(Samples samples) {
  if (samples.empty()) throw std::runtime_error("it holds no samples");
  const double mean = std::accumulate(samples.begin(), samples.end(), 0.0) / samples.size();
  if (!std::isfinite(mean)) throw std::runtime_error("it holds a sample that is infinite or NaN");
  const auto [lowest, highest] = std::minmax_element(samples.begin(), samples.end());
  if (*lowest == *highest) throw std::runtime_error("it is silent");
  const double gain = 0.5 / std::max(mean - *lowest, *highest - mean);
  for (float& sample : samples) sample = static_cast<float>((sample - mean) * gain);
  return samples;
}

}  // namespace digits
