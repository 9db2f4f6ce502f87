// Audio of any rate, channel count and sample format, brought to the one form that the recogniser hears.
#pragma once

#include <filesystem>
#include <span>
#include <vector>

namespace digits {

inline constexpr int kSampleRate = 8000;

/// Mono at `kSampleRate`.
using Samples = std::vector<float>;

/// Converts mono audio to `kSampleRate`. What lies above the new Nyquist frequency is removed, not folded.
Samples resample(std::span<const float> mono, int sample_rate);

/// Reads any file that libsndfile knows and averages its channels. Throws std::runtime_error with the reason.
Samples read_audio(const std::filesystem::path& file);

/// Removes the mean and scales the peak to 0.5. Throws std::runtime_error for silence, infinity and NaN.
Samples normalised(Samples samples);

}  // namespace digits
