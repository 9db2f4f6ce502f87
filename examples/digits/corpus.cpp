#include "corpus.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <ostream>
#include <random>
#include <stdexcept>

namespace digits {
namespace {

namespace fs = std::filesystem;

constexpr unsigned long long kFirstTrainingIndex = 5;

struct Entry {
  std::string speaker;
  bool held_out = false;
  Recording recording;
};

/// Sorted, so that a run does not depend on the order in which the file system lists them.
std::vector<fs::path> wav_files(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const auto& item : fs::directory_iterator(folder)) {
    std::string extension = item.path().extension();
    for (char& letter : extension) letter = std::tolower(static_cast<unsigned char>(letter));
    if (extension == ".wav") files.push_back(item.path());
  }
  std::sort(files.begin(), files.end());
  return files;
}

Entry read_entry(const fs::path& file) {
  const std::string name = file.stem();
  // The speaker's name may hold underscores of its own.
  const std::size_t speaker_end = name.rfind('_');
  const char* end = name.data() + name.size();
  unsigned long long index = 0;
  const auto parsed = std::from_chars(name.data() + (speaker_end + 1), end, index);
  if (name.find('_') != 1 || name[0] < '0' || name[0] > '9' || speaker_end < 3 || parsed.ec != std::errc() ||
      parsed.ptr != end) {
    throw std::runtime_error("its name is not {digit}_{speaker}_{index}.wav");
  }
  return {name.substr(2, speaker_end - 2),
          index < kFirstTrainingIndex,
          {name[0] - '0', normalised(read_audio(file))}};
}

}  // namespace

std::size_t count_recordings(const Speakers& speakers) {
  std::size_t count = 0;
  for (const auto& [name, recordings] : speakers) count += recordings.size();
  return count;
}

Corpus read_corpus(const fs::path& folder, std::ostream& warnings) {
  std::vector<Entry> entries;
  for (const fs::path& file : wav_files(folder)) {
    try {
      entries.push_back(read_entry(file));
    } catch (const std::runtime_error& error) {
      warnings << "warning: skipping " << file.string() << ": " << error.what() << '\n';
    }
  }
  if (entries.size() < 2) {
    throw std::runtime_error(folder.string() + " holds " + std::to_string(entries.size()) +
                             " usable files named {digit}_{speaker}_{index}.wav, but training and testing "
                             "need at least one each");
  }

  Corpus corpus{folder.string() + ", testing on indices 0 to 4"};
  const auto like_the_first = [&](const Entry& entry) { return entry.held_out == entries[0].held_out; };
  if (std::all_of(entries.begin(), entries.end(), like_the_first)) {
    corpus.description = folder.string() + ", testing on a random tenth";
    std::shuffle(entries.begin(), entries.end(), std::mt19937());
    for (std::size_t i = 0; i < entries.size(); ++i) entries[i].held_out = i % 10 == 0;
  }
  for (Entry& entry : entries) {
    (entry.held_out ? corpus.test : corpus.train)[entry.speaker].push_back(std::move(entry.recording));
  }
  return corpus;
}

}  // namespace digits
