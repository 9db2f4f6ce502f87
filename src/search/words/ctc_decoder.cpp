// CtcDecoder and DecoderStream: their checks, and running a search for each sequence.
#include "sternway/ctc_decoder.h"

#include <cmath>

#include "base/host_memory.h"
#include "search/batch_scheduler.h"
#include "search/decode/arguments.h"
#include "search/words/word_search.h"

namespace sternway {
namespace {

using search::Language;
using search::Steps;
using search::WordSearch;

/// The frames of one sequence.
struct Sequence {
  View scores;
  FrameLayout layout;
  /// Its index in `layout`.
  int64_t index;
  int64_t length;
};

void check_classes(const char* op, const Language& language, const Tensor& log_probs, int64_t classes) {
  if (classes != language.spelling.classes()) {
    fail(op, "log_probs has shape ", log_probs.shape(), " with ", classes, " classes, but there are ",
         language.spelling.classes(), " labels");
  }
}

Sequence checked_sequence(const char* op, const Language& language, const Tensor& log_probs) {
  check_host_scores(op, log_probs);
  if (log_probs.layout() != Layout::dense || log_probs.rank() != 2) {
    fail(op, "log_probs has shape ", log_probs.shape(), ", but one sequence must be a dense [T, V]");
  }
  const View scores = log_probs.view();
  check_classes(op, language, log_probs, scores.shape[1]);
  const FrameLayout layout{.batch = 1,
                           .frames = scores.shape[0],
                           .classes = scores.shape[1],
                           .frame_stride = scores.strides[0],
                           .class_stride = scores.strides[1]};
  return {.scores = scores, .layout = layout, .index = 0, .length = layout.frames};
}

void check_options(const char* op, const SearchOptions& options) {
  search::check_beam(op, options.beam_width, options.n_best);
  for (const auto& [name, weight] : {std::pair("alpha", options.alpha), std::pair("beta", options.beta),
                                     std::pair("unk_score_offset", options.unk_score_offset)}) {
    if (!(std::abs(weight) <= search::kLargestWeight)) {
      fail(op, name, " is ", weight, ", but must be from ", -search::kLargestWeight, " to ",
           search::kLargestWeight);
    }
  }
  if (!(options.beam_threshold >= 0)) {
    fail(op, "beam_threshold is ", options.beam_threshold, ", but must be at least 0");
  }
  if (std::isnan(options.token_min_logp)) fail(op, "token_min_logp is NaN, but must be a log-probability");
  if (options.max_delay < 1) fail(op, "max_delay is ", options.max_delay, ", but must be at least 1");
}

void check_model(const Language& language) {
  if (language.model) language.model->check_readable();
}

/// Gives a search the frames of a sequence. `number` is its place in a batch, if it has one.
Steps feed(const char* op, WordSearch& search, const Sequence& sequence, std::optional<int64_t> number) {
  search::FrameReader reader(sequence.scores, sequence.layout, search.nanoseconds_per_frame());
  for (int64_t first = 0, rows = 0; first < sequence.length; first += rows) {
    rows = reader.start_block(sequence.index, first, sequence.length - first);
    while (reader.read_more()) co_yield search::kPause;
    for (int64_t row = 0; row < rows; ++row) {
      if (const double peak = reader.peak(row).score; !std::isfinite(peak)) {
        const char* const fault = std::isnan(peak) ? "NaN" : peak > 0 ? "+inf" : "only -inf";
        fail(op, "log_probs has ", fault, " in frame ", first + row,
             number ? join(" of sequence ", *number) : std::string(),
             "; scores must be finite or -inf, and one of them finite");
      }
      search.advance(reader, row);
    }
    co_yield reader.block_step();
  }
}

/// Gives one search more frames.
void run(const char* op, WordSearch& search, const Tensor& log_probs, const Progress& progress) {
  const Sequence sequence = checked_sequence(op, search.language(), log_probs);
  search::BatchScheduler(std::span(&sequence.length, 1))
      .run({.search = [&](int64_t, int64_t) { return feed(op, search, sequence, std::nullopt); },
            .nanoseconds = static_cast<double>(sequence.length) * search.nanoseconds_per_frame(),
            .progress = progress});
  if (progress) progress(1);
}

Steps decode_sequence(const char* op, const WordSearch& fresh, const Sequence& sequence, int64_t number,
                      std::vector<Transcript>& results) {
  const auto search = std::make_unique<WordSearch>(fresh);
  co_yield feed(op, *search, sequence, number);
  results = search->results();
}

/// Runs a copy of `fresh` on each sequence.
std::vector<std::vector<Transcript>> run_batch(const char* op, const WordSearch& fresh,
                                               const std::vector<Sequence>& sequences,
                                               const Progress& progress) {
  std::vector<int64_t> lengths;
  double frames = 0;
  for (const Sequence& sequence : sequences)
    frames += static_cast<double>(lengths.emplace_back(sequence.length));
  std::vector<std::vector<Transcript>> results(sequences.size());
  const auto search = [&](int64_t /*worker*/, int64_t i) {
    return decode_sequence(op, fresh, sequences[i], i, results[i]);
  };
  search::BatchScheduler(lengths).run(
      {.search = search, .nanoseconds = frames * fresh.nanoseconds_per_frame(), .progress = progress});
  if (progress) progress(1);
  return results;
}

/// The words that the labels are to spell, as far as they are known.
std::vector<std::string_view> expected_words(const search::NgramTable* model, const DecoderSetup& setup) {
  std::vector<std::string_view> words;
  if (model != nullptr) {
    search::for_each_word(model->spellings(),
                          [&](auto /*id*/, std::string_view word) { words.push_back(word); });
  }
  const auto& listed = setup.allowed_words ? setup.allowed_words : setup.known_words;
  if (words.empty() && listed) words.assign(listed->begin(), listed->end());
  return words;
}

}  // namespace

CtcDecoder::CtcDecoder(const std::vector<std::string>& labels, const DecoderSetup& setup) try {
  const std::shared_ptr<const search::NgramTable> model = setup.model ? setup.model->table_ : nullptr;
  if (model) model->check_readable();
  search::Spelling spelling(labels, setup, expected_words(model.get(), setup));
  search::Lexicon lexicon(spelling, model.get(), setup);
  std::optional<search::Segmenter> segmenter;
  if (setup.allowed_words && !lexicon.is_closed()) segmenter.emplace(spelling, *setup.allowed_words);
  language_ = std::make_shared<Language>(Language{.model = model,
                                                  .spelling = std::move(spelling),
                                                  .lexicon = std::move(lexicon),
                                                  .segmenter = std::move(segmenter)});
} catch (...) {
  rethrow_naming_memory("CtcDecoder");
}

TextUnit CtcDecoder::unit() const { return language_->spelling.unit(); }

int64_t CtcDecoder::blank() const { return language_->spelling.blank(); }

Hotwords CtcDecoder::compile(const std::vector<Hotword>& phrases) const try {
  Hotwords hotwords;
  if (!phrases.empty())
    hotwords.graph_ = std::make_shared<search::HotwordGraph>(language_->spelling, phrases);
  return hotwords;
} catch (...) {
  rethrow_naming_memory("CtcDecoder");
}

std::vector<std::string> Hotwords::unspellable() const {
  return graph_ ? graph_->unspellable() : std::vector<std::string>();
}

std::unique_ptr<WordSearch> CtcDecoder::start_search(const char* op, const SearchOptions& options) const {
  check_options(op, options);
  check_model(*language_);
  const auto& hotwords = options.hotwords.graph_;
  if (hotwords && !hotwords->suits(language_->spelling)) {
    fail(op, "hotwords were compiled by a decoder with another unit or letter case");
  }
  return std::make_unique<WordSearch>(language_, hotwords, options);
}

void CtcDecoder::check(const SearchOptions& options) const { start_search("CtcDecoder", options); }

std::vector<Transcript> CtcDecoder::decode(const Tensor& log_probs, const SearchOptions& options,
                                           const Progress& progress) const try {
  const std::unique_ptr<WordSearch> search = start_search("decode", options);
  run("decode", *search, log_probs, progress);
  return search->results();
} catch (...) {
  rethrow_naming_memory("decode");
}

std::vector<std::vector<Transcript>> CtcDecoder::decode_batch(const std::vector<Tensor>& log_probs,
                                                              const SearchOptions& options,
                                                              const Progress& progress) const try {
  constexpr const char* kOp = "decode_batch";
  std::vector<Sequence> sequences;
  sequences.reserve(log_probs.size());
  for (const Tensor& scores : log_probs) sequences.push_back(checked_sequence(kOp, *language_, scores));
  return run_batch(kOp, *start_search(kOp, options), sequences, progress);
} catch (...) {
  rethrow_naming_memory("decode_batch");
}

std::vector<std::vector<Transcript>> CtcDecoder::decode_padded(const Tensor& log_probs,
                                                               const Tensor& input_lengths, bool batch_first,
                                                               const SearchOptions& options,
                                                               const Progress& progress) const try {
  constexpr const char* kOp = "decode_batch";
  const search::Batch batch = search::checked_batch(kOp, log_probs, input_lengths, 0, batch_first);
  check_classes(kOp, *language_, log_probs, batch.layout.classes);
  std::vector<Sequence> sequences;
  sequences.reserve(batch.lengths.size());
  for (int64_t i = 0; i < batch.layout.batch; ++i) {
    sequences.push_back(
        {.scores = batch.scores, .layout = batch.layout, .index = i, .length = batch.lengths[i]});
  }
  return run_batch(kOp, *start_search(kOp, options), sequences, progress);
} catch (...) {
  rethrow_naming_memory("decode_batch");
}

DecoderStream CtcDecoder::stream(const SearchOptions& options, bool keep_final) const {
  return {start_search("stream", options), keep_final};
}

DecoderStream::DecoderStream(std::unique_ptr<WordSearch> search, bool keep_final)
    : search_(std::move(search)), keep_final_(keep_final) {}
DecoderStream::DecoderStream(DecoderStream&&) noexcept = default;
DecoderStream& DecoderStream::operator=(DecoderStream&&) noexcept = default;
DecoderStream::~DecoderStream() = default;

StreamUpdate DecoderStream::push(const Tensor& log_probs, const Progress& progress) try {
  check_model(search_->language());
  run("push", *search_, log_probs, progress);
  return search_->update(keep_final_);
} catch (...) {
  rethrow_naming_memory("push");
}

std::vector<Transcript> DecoderStream::finish() try {
  check_model(search_->language());
  return search_->results();
} catch (...) {
  rethrow_naming_memory("finish");
}

int64_t DecoderStream::frames() const { return search_->frames(); }

}  // namespace sternway
