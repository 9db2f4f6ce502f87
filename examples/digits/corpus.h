// Recordings of single digits, split into those to train on and those to test on.
#pragma once

#include <filesystem>
#include <iosfwd>
#include <map>
#include <string>
#include <vector>

#include "audio.h"

namespace digits {

struct Recording {
  int digit = 0;
  Samples samples;
};

/// Each speaker's recordings, by name. No speaker has none.
using Speakers = std::map<std::string, std::vector<Recording>>;

struct Corpus {
  /// Where the recordings come from and how they were split.
  std::string description;
  Speakers train{};
  Speakers test{};
};

std::size_t count_recordings(const Speakers& speakers);

/// Reads the files `{digit}_{speaker}_{index}.wav` of `folder`. Indices 0 to 4 are the test set, as in the
/// Free Spoken Digit Dataset; if that leaves either set empty, a tenth of the files is held out instead.
/// Each WAV file that cannot be used is named on `warnings`, with the reason, and left out. Throws
/// std::runtime_error if fewer than two remain.
Corpus read_corpus(const std::filesystem::path& folder, std::ostream& warnings);

}  // namespace digits
