// The C++ face of language-model decoding. tests/python compares it with KenLM and with enumeration.
#include <cmath>
#include <numbers>
#include <random>
#include <thread>

#include "support.h"

namespace sternway::unit {
namespace {

std::string sample_model(const std::string& name) { return STERNWAY_SAMPLE_MODELS "/" + name; }

CtcDecoder cat_decoder() {
  return CtcDecoder({"<pad>", "|", "A", "B", "C", "T"}, {.model = NgramModel(sample_model("cats.arpa"))});
}

/// [frames, 6] logits that favour a random path.
Tensor noisy_path(int64_t frames, unsigned seed) {
  std::mt19937 random(seed);
  Floats values(frames * 6);
  for (float& value : values) value = static_cast<float>(random() % 1024) / 256;
  for (int64_t frame = 0; frame < frames; ++frame) values[frame * 6 + random() % 6] += 4;
  return Tensor::from_values(values, {frames, 6});
}

TEST(NgramModel, BacksOffAlikeInEveryFormat) {
  for (const char* name : {"cats.arpa", "probing.bin", "trie.bin", "compressed_trie.bin",
                           "quantised_trie.bin", "quantised_compressed_trie.bin"}) {
    SCOPED_TRACE(name);
    const NgramModel model(sample_model(name));
    EXPECT_EQ(model.order(), 4);
    EXPECT_TRUE(model.contains("cab"));
    EXPECT_FALSE(model.contains("dog"));
    EXPECT_EQ(model.score("a cat"), -0.25F - 0.125F - 0.0625F);
    // "dog" backs off from "<s> a cat", "a cat" and "cat" to <unk>.
    EXPECT_EQ(model.score("a cat dog", {.eos = false}), -0.25F - 0.125F - (0.25F + 0.125F + 0.5F + 2));
  }
}

TEST(NgramModel, RefusesWhatItCannotRead) {
  EXPECT_TRUE(refuses([] { NgramModel(sample_model("none")).order(); }, {"NgramModel", "none", "opened"}));
  EXPECT_TRUE(refuses([] { NgramModel(sample_model("")).order(); }, {"NgramModel", "directory"}));
  const auto gzip = [left = 1](char* buffer, std::size_t /*size*/) mutable {
    return left-- > 0 ? std::string_view("\x1f\x8b").copy(buffer, 2) : 0;
  };
  EXPECT_TRUE(refuses([&] { NgramModel("piped", gzip).order(); }, {"NgramModel", "piped", "gzip"}));
}

TEST(CtcDecoder, LetsTheModelSettleADoubt) {
  // "A CA", and then B or T.
  Floats values(5 * 6, -HUGE_VALF);
  for (const int place : {2, 6 + 1, 12 + 4, 18 + 2}) values[place] = 0;
  values[24 + 3] = std::log(0.6F);
  values[24 + 5] = std::log(0.4F);
  const Tensor scores = Tensor::from_values(values, {5, 6});
  const CtcDecoder decoder = cat_decoder();

  const Transcript best = decoder.decode(scores).at(0);
  EXPECT_EQ(best.text, "A CAT");
  // The scores are floats.
  EXPECT_NEAR(best.score, std::log(0.4) + 0.5 * std::numbers::ln10 * -0.4375 + 2 * 1.5, 1e-6);
  EXPECT_EQ(best.words.at(1).start, 2);
  EXPECT_EQ(best.words.at(1).end, 5);
  EXPECT_NEAR(best.words.at(1).confidence, 0.4, 1e-6);
  EXPECT_EQ(decoder.decode(scores, {.hotwords = decoder.compile({{"a cab"}})}).at(0).text, "A CAB");

  const CtcDecoder other({"", "a"}, {.unit = TextUnit::character});
  EXPECT_TRUE(refuses([&] { decoder.stream({.hotwords = other.compile({{"a"}})}); }, {"stream", "hotwords"}));
}

TEST(CtcDecoder, StreamsToTheSameResult) {
  const CtcDecoder decoder = cat_decoder();
  const SearchOptions options{.hotwords = decoder.compile({{"cab a", 3}}), .n_best = 4, .max_delay = 50};
  const Tensor scores = noisy_path(400, 1);
  const Floats values = floats(scores);
  DecoderStream stream = decoder.stream(options);
  std::vector<Word> settled;
  for (auto chunk = values.begin(); chunk != values.end(); chunk += 5 * 6) {
    const StreamUpdate update = stream.push(Tensor::from_values(Floats(chunk, chunk + 5 * 6), {5, 6}));
    settled.insert(settled.end(), update.final.begin(), update.final.end());
  }
  std::vector<Transcript> whole = decoder.decode(scores, options);
  EXPECT_EQ(stream.finish(), whole);
  ASSERT_GT(settled.size(), whole[0].words.size() / 2);
  whole[0].words.resize(settled.size());
  EXPECT_EQ(settled, whole[0].words);
}

TEST(CtcDecoder, ThreadsShareOneModel) {
  const CtcDecoder decoder = cat_decoder();
  const SearchOptions options{.hotwords = decoder.compile({{"tab"}}), .n_best = 2, .beam_width = 16};
  std::vector<Tensor> batch;
  std::vector<std::vector<Transcript>> alone;
  for (unsigned seed = 0; seed < 6; ++seed) {
    alone.push_back(decoder.decode(batch.emplace_back(noisy_path(30 * seed, seed)), options));
  }
  std::thread other([&] { EXPECT_EQ(decoder.decode_batch(batch, options), alone); });
  EXPECT_EQ(decoder.decode_batch(batch, options), alone);
  other.join();
}

}  // namespace
}  // namespace sternway::unit
