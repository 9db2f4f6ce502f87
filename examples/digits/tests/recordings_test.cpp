// Reading audio files and folders, and joining recordings.
#include <gmock/gmock.h>
#include <sndfile.h>

#include <cmath>
#include <cstdlib>
#include <fstream>
#include <numbers>
#include <sstream>

#include "utterance.h"

namespace digits {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr double kSeconds = 0.25;

double tone(double hertz, double seconds) { return 0.4 * std::sin(2 * std::numbers::pi * hertz * seconds); }

struct Sound {
  int sample_rate = kSampleRate;
  int channels = 1;
  int format = SF_FORMAT_PCM_16;
  double hertz = 440;
};

class Recordings : public testing::Test {
 protected:
  Recordings() {
    std::string pattern = testing::TempDir() + "digits-XXXXXX";
    if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot make " + pattern);
    folder = pattern;
  }
  ~Recordings() override { fs::remove_all(folder); }

  fs::path write_samples(const std::string& name, const std::vector<float>& interleaved,
                         const Sound& sound = {}) const {
    SF_INFO info{0, sound.sample_rate, sound.channels, SF_FORMAT_WAV | sound.format, 0, 0};
    SNDFILE* file = sf_open((folder / name).c_str(), SFM_WRITE, &info);
    EXPECT_EQ(sf_write_float(file, interleaved.data(), std::ssize(interleaved)), std::ssize(interleaved));
    sf_close(file);
    return folder / name;
  }

  /// Channels differ in loudness, and their mean is the tone.
  fs::path write_tone(const std::string& name, const Sound& sound = {}) const {
    std::vector<float> interleaved;
    for (int i = 0; i < kSeconds * sound.sample_rate; ++i) {
      for (int channel = 0; channel < sound.channels; ++channel) {
        const double gain = (2.0 * channel + 1) / sound.channels;
        interleaved.push_back(gain * tone(sound.hertz, static_cast<double>(i) / sound.sample_rate));
      }
    }
    return write_samples(name, interleaved, sound);
  }

  fs::path folder;
  std::ostringstream warnings;
};

/// Leaves out both ends, where the resampler's filter rings.
double distance_from_tone(const Samples& samples, double hertz) {
  double largest = 0;
  for (std::size_t i = 400; i + 400 < samples.size(); ++i) {
    largest = std::max(largest, std::abs(samples[i] - tone(hertz, static_cast<double>(i) / kSampleRate)));
  }
  return largest;
}

TEST_F(Recordings, AnyRateChannelCountAndFormatGivesTheSameSamples) {
  // Each bound is a few quantisation steps of the format, or else the ripple of the resampler's pass band.
  const std::pair<int, double> formats[] = {
      {SF_FORMAT_PCM_U8, 2e-2}, {SF_FORMAT_ULAW, 2e-2},  {SF_FORMAT_PCM_16, 1e-3}, {SF_FORMAT_PCM_24, 1e-3},
      {SF_FORMAT_PCM_32, 1e-3}, {SF_FORMAT_FLOAT, 1e-3}, {SF_FORMAT_DOUBLE, 1e-3}};
  for (const int rate : {6000, 8000, 11025, 16000, 44100, 96000}) {
    for (const int channels : {1, 2, 5}) {
      for (const auto& [format, bound] : formats) {
        SCOPED_TRACE(testing::Message() << rate << " Hz, " << channels << " channels, format " << format);
        const Samples samples = read_audio(write_tone("tone.wav", {rate, channels, format}));
        EXPECT_NEAR(samples.size(), kSeconds * kSampleRate, 1);
        EXPECT_LT(distance_from_tone(samples, 440), bound);
      }
    }
  }
}

TEST_F(Recordings, SoundAboveTheNyquistFrequencyDoesNotFoldBack) {
  const Samples samples = read_audio(write_tone("high.wav", {.sample_rate = 48000, .hertz = 5000}));
  ASSERT_EQ(samples.size(), kSeconds * kSampleRate);
  EXPECT_LT(distance_from_tone(samples, 0), 1e-4);  // three steps of 16-bit audio
}

TEST(Normalising, RemovesTheOffsetAndSetsThePeak) {
  EXPECT_EQ(normalised({104, 98, 98, 100}), (Samples{0.5, -0.25, -0.25, 0}));
}

TEST_F(Recordings, IndicesBelowFiveAreTheTestSet) {
  for (const char* name : {"3_first_0.wav", "4_first_4.wav", "5_first_5.wav", "6_with_underscore_49.WAV"}) {
    write_tone(name);
  }
  std::ofstream(folder / "notes.txt") << "not audio";
  const Corpus corpus = read_corpus(folder, warnings);
  EXPECT_EQ(warnings.str(), "");
  ASSERT_EQ(count_recordings(corpus.test), 2);
  ASSERT_EQ(count_recordings(corpus.train), 2);
  EXPECT_EQ(corpus.test.at("first").at(1).digit, 4);
  EXPECT_EQ(corpus.train.at("first").at(0).digit, 5);
  EXPECT_EQ(corpus.train.at("with_underscore").at(0).digit, 6);
}

TEST_F(Recordings, ATenthIsHeldOutWhenTheIndicesGiveNoSplit) {
  for (int i = 0; i < 20; ++i) write_tone(std::to_string(i / 2) + "_only_" + std::to_string(i % 2) + ".wav");
  const Corpus corpus = read_corpus(folder, warnings);
  EXPECT_EQ(count_recordings(corpus.train), 18);
  EXPECT_EQ(count_recordings(corpus.test), 2);
  EXPECT_THAT(corpus.description, HasSubstr("tenth"));
}

TEST_F(Recordings, EachUnusableFileIsNamedAndTheRestAreKept) {
  write_tone("1_good_0.wav");
  write_tone("1_good_5.wav");
  std::ofstream(folder / "2_text_5.wav") << "not audio";
  fs::resize_file(write_tone("2_cut_5.wav"), 20);
  write_samples("2_empty_5.wav", {});
  write_samples("2_silent_5.wav", Samples(100));
  write_samples("2_nan_5.wav", {0, NAN, 1}, {.format = SF_FORMAT_FLOAT});
  const std::vector<std::string> misnamed{"take.wav", "12_a_5.wav", "x_a_5.wav", "1_5.wav", "1_a_5b.wav"};
  for (const auto& name : misnamed) write_tone(name);

  const Corpus corpus = read_corpus(folder, warnings);
  EXPECT_EQ(count_recordings(corpus.train) + count_recordings(corpus.test), 2);
  for (const char* expected : {"2_text_5.wav: ", "2_cut_5.wav: ", "2_empty_5.wav: it holds no samples",
                               "2_silent_5.wav: it is silent", "2_nan_5.wav: it holds a sample"}) {
    EXPECT_THAT(warnings.str(), HasSubstr(expected));
  }
  for (const auto& name : misnamed) EXPECT_THAT(warnings.str(), HasSubstr("/" + name + ": its name"));
}

TEST_F(Recordings, AFolderWithoutRecordingsIsAnError) {
  EXPECT_THAT([&] { read_corpus(folder, warnings); },
              ThrowsMessage<std::runtime_error>(HasSubstr(folder.string() + " holds 0 usable files")));
}

TEST(Utterances, TheTestSetHoldsEveryRecordingOnceAndNeverMixesSpeakers) {
  Speakers speakers;
  Words expected;
  for (int i = 0; i < 60; ++i) {
    speakers[i % 2 == 0 ? "even" : "odd"].push_back({i % 10, Samples(50, 0.5f)});
    expected.push_back(i % 10);
  }
  std::mt19937 random;
  Words all;
  for (const auto& [words, samples] : test_utterances(speakers, random)) {
    for (const int word : words) EXPECT_EQ(word % 2, words[0] % 2);
    const auto loud = std::count_if(samples.begin(), samples.end(), [](float x) { return x > 0.25f; });
    EXPECT_EQ(loud, 50 * std::ssize(words));
    all.insert(all.end(), words.begin(), words.end());
  }
  std::sort(all.begin(), all.end());
  std::sort(expected.begin(), expected.end());
  EXPECT_EQ(all, expected);
}

}  // namespace
}  // namespace digits
