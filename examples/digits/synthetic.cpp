#include "synthetic.h"

#include <espeak-ng/espeak_ng.h>

#include <array>
#include <random>
#include <stdexcept>

#include "transcript.h"

namespace digits {
namespace {

constexpr std::array kTrainingVoices{"m1",      "m2",     "m4",    "m5",     "m6",     "m7",
                                     "f1",      "f3",     "f4",    "f5",     "klatt",  "Annie",
                                     "belinda", "edward", "david", "steph",  "Andrea", "Alicia",
                                     "john",    "max",    "aunty", "robert", "iven",   "Gene"};
constexpr std::array kTestVoices{"m3", "f2", "linda", "paul"};
constexpr std::array kAccents{"en", "en-us", "en-gb-scotland", "en-gb-x-rp", "en-029"};

void check(espeak_ng_STATUS status, const std::string& action) {
  if (status == ENS_OK) return;
  std::array<char, 256> reason{};
  espeak_ng_GetStatusCodeMessage(status, reason.data(), reason.size());
  throw std::runtime_error("espeak-ng cannot " + action + ": " + reason.data());
}

int append_samples(short* samples, int count, espeak_EVENT* events) {
  auto& sound = *static_cast<std::vector<float>*>(events->user_data);
  if (samples != nullptr) sound.insert(sound.end(), samples, samples + count);
  return 0;
}

void start_espeak() {
  espeak_ng_InitializePath(nullptr);
  check(espeak_ng_Initialize(nullptr), "load its data");
  check(espeak_ng_InitializeOutput(ENOUTPUT_MODE_SYNCHRONOUS, 0, nullptr), "start");
  espeak_SetSynthCallback(append_samples);
}

Samples speak(const std::string& word) {
  std::vector<float> sound;
  check(espeak_ng_Synthesize(word.c_str(), word.size() + 1, 0, POS_CHARACTER, 0, espeakCHARS_UTF8, nullptr,
                             &sound),
        "say " + word);
  return normalised(resample(sound, espeak_ng_GetSampleRate()));
}

std::vector<Recording> record(const std::string& voice, std::mt19937& random) {
  std::uniform_int_distribution words_per_minute(130, 210);
  std::uniform_int_distribution pitch(30, 70);
  std::vector<Recording> recordings;
  for (const char* accent : kAccents) {
    const std::string name = std::string(accent) + '+' + voice;
    check(espeak_ng_SetVoiceByName(name.c_str()), "load the voice " + name);
    for (int digit = 0; digit < kWordCount; ++digit) {
      check(espeak_ng_SetParameter(espeakRATE, words_per_minute(random), 0), "set the speed");
      check(espeak_ng_SetParameter(espeakPITCH, pitch(random), 0), "set the pitch");
      recordings.push_back({digit, speak(spelled_out({digit}))});
    }
  }
  return recordings;
}

}  // namespace

Corpus synthesise_corpus() {
  start_espeak();
  std::mt19937 random;
  Corpus corpus{"synthetic speech from espeak-ng, testing on voices that training never hears"};
  for (const char* voice : kTrainingVoices) corpus.train[voice] = record(voice, random);
  for (const char* voice : kTestVoices) corpus.test[voice] = record(voice, random);
  return corpus;
}

}  // namespace digits
