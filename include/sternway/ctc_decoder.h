#pragma once

// Decoding CTC scores into words, with a language model, hot words and a list of allowed words.
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "sternway/ngram_model.h"
#include "sternway/tensor.h"

namespace sternway {

namespace search {
class HotwordGraph;
class WordSearch;
struct Language;
}  // namespace search

/// What the language model scores, and what a `Word` is.
enum class TextUnit : std::uint8_t {
  word,
  /// For scripts without spaces. Any spaces that the labels spell stay in the text, but are not scored.
  character,
};

struct DecoderSetup {
  std::optional<NgramModel> model{};
  /// May count from the end. By default it is the label that is empty, `<pad>`, `<blank>` or `<blk>`.
  std::optional<std::int64_t> blank{};
  /// No other words are put out.
  std::optional<std::vector<std::string>> allowed_words{};
  /// The model's other words count as unknown.
  std::optional<std::vector<std::string>> known_words{};
  /// By default it follows from the labels and the model's words.
  std::optional<TextUnit> unit{};
};

struct Hotword {
  /// One or more whole words.
  std::string phrase;
  /// Added to the score for each occurrence. A negative one suppresses the phrase.
  double weight = 10;
};

/// Phrases that `CtcDecoder::compile` has made ready for any number of searches. Copies share them.
class Hotwords {
 public:
  /// The phrases that were left out, because they have a character that no label has.
  std::vector<std::string> unspellable() const;

 private:
  friend class CtcDecoder;

  std::shared_ptr<const search::HotwordGraph> graph_;
};

/// The score of a text is the sum of:
///
///   the log of the probability of all its paths;
///   alpha * ln P(word | the words before) + beta for each word, if there is a model;
///   alpha * ln(10) * unk_score_offset * characters / 10 for each word that the model lacks, where a hot or
///     allowed word counts at most 4 characters, and a unit of one character counts 10;
///   the weight of each hot phrase that it contains.
struct SearchOptions {
  double alpha = 0.5;
  double beta = 1.5;
  double unk_score_offset = -10;
  /// The text follows `<s>`, and `</s>` is scored after it.
  bool score_boundary = true;
  /// Words that came before the text, for the model.
  std::string context{};
  Hotwords hotwords{};

  /// From 1 to `beam_width`.
  std::int64_t n_best = 1;
  /// The most hypotheses that are kept after each frame: from 1 to 65,536.
  std::int64_t beam_width = 100;
  /// Hypotheses that score this much less than the best are dropped. It may be infinite.
  double beam_threshold = 10;
  /// A frame offers its best class, and those with at least this log-probability.
  double token_min_logp = -std::numeric_limits<double>::infinity();
  /// Of hypotheses that differ only in words that the model has forgotten, keep the best. By default that is
  /// done if `n_best` is 1 and `beam_threshold` is finite.
  std::optional<bool> prune_history{};
  /// About this many frames after a token, the best hypothesis decides it. That bounds the memory.
  std::int64_t max_delay = 3000;
};

struct Word {
  std::string text;
  /// The frames [start, end), from its first token to its last, on the most probable path.
  std::int64_t start = 0;
  std::int64_t end = 0;
  /// The probability of its least certain token, in the frame where that token is most probable.
  double confidence = 0;

  bool operator==(const Word&) const = default;
};

struct Transcript {
  std::string text;
  std::vector<Word> words;
  /// As `SearchOptions` defines it.
  double score = 0;
  /// The log of the probability of the paths that spell `text` and stayed in the beam.
  double acoustic_score = 0;

  bool operator==(const Transcript&) const = default;
};

/// Called on the calling thread with the fraction that is done: every few hundredths of a second, and with 1
/// at the end. An exception from it ends the call.
using Progress = std::function<void(double)>;

struct StreamUpdate {
  /// The words that became final with this chunk. They will not change.
  std::vector<Word> final;
  /// The best guess at the words after them.
  std::vector<Word> pending;
};

/// One search that takes its frames in chunks. Only one thread at a time may use it.
class DecoderStream {
 public:
  DecoderStream(DecoderStream&&) noexcept;
  DecoderStream& operator=(DecoderStream&&) noexcept;
  ~DecoderStream();

  /// `log_probs` is as in `CtcDecoder::decode`. After an exception, `frames` tells how far the stream has
  /// come.
  StreamUpdate push(const Tensor& log_probs, const Progress& progress = {});
  /// What `CtcDecoder::decode` gives for all frames so far, however they were cut. More may be pushed after
  /// it.
  std::vector<Transcript> finish();

  std::int64_t frames() const;

 private:
  friend class CtcDecoder;

  DecoderStream(std::unique_ptr<search::WordSearch> search, bool keep_final);

  std::unique_ptr<search::WordSearch> search_;
  bool keep_final_;
};

/// A beam search over texts. It never changes, so threads and copies share it.
class CtcDecoder {
 public:
  /// A label is the UTF-8 text of a class. A space or U+2581 in it ends a word, and so does the label `|` if
  /// there is neither. If some labels start with `##`, those continue a word and all others start one. `<s>`,
  /// `</s>` and `<pad>` spell nothing, and `<unk>` spells U+2047.
  ///
  /// Letter case matters only if both the labels and the model's words come in both cases. Where it does
  /// not, words that differ only in case score as the one that is likeliest in their context.
  explicit CtcDecoder(const std::vector<std::string>& labels, const DecoderSetup& setup = {});

  TextUnit unit() const;
  std::int64_t blank() const;

  Hotwords compile(const std::vector<Hotword>& phrases) const;
  /// Throws what a search would throw about its options.
  void check(const SearchOptions& options) const;

  /// Up to `n_best` different texts, best first. If no allowed text has a path, the one result is empty and
  /// scores -inf. If the frames end within an allowed word, the result may leave that out, and then scores
  /// -inf too.
  ///
  /// `log_probs` is [T, V] on the CPU. Each frame is normalised, so it may hold logits. A frame with NaN or
  /// +inf, or with nothing but -inf, throws ValueError.
  std::vector<Transcript> decode(const Tensor& log_probs, const SearchOptions& options = {},
                                 const Progress& progress = {}) const;

  /// `decode` for each sequence, on the threads of the current context.
  std::vector<std::vector<Transcript>> decode_batch(const std::vector<Tensor>& log_probs,
                                                    const SearchOptions& options = {},
                                                    const Progress& progress = {}) const;
  /// The same for scores and lengths as `ctc_loss` takes them.
  std::vector<std::vector<Transcript>> decode_padded(const Tensor& log_probs, const Tensor& input_lengths,
                                                     bool batch_first, const SearchOptions& options = {},
                                                     const Progress& progress = {}) const;

  /// A stream holds no frames, only the beam and the final words. Without `keep_final` it forgets those once
  /// `push` has returned them, and `finish` leaves them out.
  DecoderStream stream(const SearchOptions& options = {}, bool keep_final = true) const;

 private:
  /// Checks the options.
  std::unique_ptr<search::WordSearch> start_search(const char* op, const SearchOptions& options) const;

  std::shared_ptr<const search::Language> language_;
};

}  // namespace sternway
