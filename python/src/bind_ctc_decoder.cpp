// The native part of sternway.CtcDecoder and its stream, which _ctc_decoder.py completes.
#include "bindings.h"
#include "call.h"
#include "progress.h"
#include "sternway/ctc_decoder.h"
#include "tuple_classes.h"
#include "utf8.h"

namespace sternway::python {
namespace {

using nb::handle;

/// A search does about this many times the work on a score that a simple operator does.
constexpr double kWorkPerScore = 100;

/// Makes the named tuples of _hypothesis.py.
class Results {
 public:
  nb::list of(const std::vector<Transcript>& transcripts) const {
    return to_list(transcripts, [this](const Transcript& transcript) {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      return make(transcript_, from_utf8(transcript.text), of(transcript.words), transcript.score,
                  transcript.acoustic_score);
    });
  }

  nb::object of(const StreamUpdate& update) const {
    return make(module_.attr("StreamUpdate"), of(update.final), of(update.pending));
  }

 private:
  /// Goes past the class's own constructor, which is Python code and would take longer than the search.
  template <class... Fields>
  static nb::object make(handle type, const Fields&... fields) {
    return new_tuple_of_class(type, nb::make_tuple(fields...));
  }

  nb::list of(const std::vector<Word>& words) const {
    return to_list(words, [this](const Word& word) {
      return make(word_, from_utf8(word.text), word.start, word.end, word.confidence);
    });
  }

  nb::module_ module_ = nb::module_::import_("sternway._hypothesis");
  nb::object word_ = module_.attr("Word");
  nb::object transcript_ = module_.attr("Transcript");
};

void set_option(SearchOptions& options, const Argument& argument, handle value) {
  const std::string_view name = argument.name;
  if (name == "alpha") {
    options.alpha = to_number(argument, value);
  } else if (name == "beta") {
    options.beta = to_number(argument, value);
  } else if (name == "unk_score_offset") {
    options.unk_score_offset = to_number(argument, value);
  } else if (name == "score_boundary") {
    options.score_boundary = to_flag(argument, value);
  } else if (name == "context") {
    options.context = to_utf8(argument, value);
  } else if (name == "hotwords") {
    options.hotwords = nb::cast<Hotwords>(value);
  } else if (name == "n_best") {
    options.n_best = to_integer(argument, value);
  } else if (name == "beam_width") {
    options.beam_width = to_integer(argument, value);
  } else if (name == "beam_threshold") {
    options.beam_threshold = to_number(argument, value);
  } else if (name == "token_min_logp") {
    options.token_min_logp = to_number(argument, value);
  } else if (name == "prune_history") {
    if (!value.is_none()) options.prune_history = to_flag(argument, value);
  } else if (name == "max_delay") {
    options.max_delay = to_integer(argument, value);
  } else {
    fail<TypeError>(argument.op, "there is no option '", name, "'");
  }
}

SearchOptions to_options(const Call& call, const nb::dict& given) {
  SearchOptions options;
  for (const auto [name, value] : given) set_option(options, call[nb::str(name).c_str()], value);
  return options;
}

CtcDecoder make_decoder(handle labels, handle model, handle blank, handle allowed_words, handle known_words,
                        handle unit) {
  Call call("CtcDecoder");
  const std::vector<std::string> texts = to_utf8_list(call["labels"], labels);
  DecoderSetup setup;
  if (!model.is_none()) setup.model = nb::cast<NgramModel>(model);
  if (!blank.is_none()) setup.blank = to_integer(call["blank"], blank);
  if (!allowed_words.is_none()) setup.allowed_words = to_utf8_list(call["allowed_words"], allowed_words);
  if (!known_words.is_none()) setup.known_words = to_utf8_list(call["known_words"], known_words);
  if (!unit.is_none()) {
    const std::string name = to_utf8(call["unit"], unit);
    if (name != "word" && name != "character") {
      fail("CtcDecoder", "unit is '", name, "', but must be 'word', 'character' or None");
    }
    setup.unit = name == "word" ? TextUnit::word : TextUnit::character;
  }
  call.expect_long();
  return call.run([&] { return CtcDecoder(texts, setup); });
}

const char* unit_of(const CtcDecoder& decoder) {
  return decoder.unit() == TextUnit::word ? "word" : "character";
}

void check(const CtcDecoder& decoder, const nb::dict& given) {
  decoder.check(to_options(Call("CtcDecoder"), given));
}

Hotwords compile(const CtcDecoder& decoder, handle phrases, handle weights) {
  Call call("CtcDecoder");
  std::vector<Hotword> hotwords;
  for (std::string& phrase : to_utf8_list(call["hotwords"], phrases)) {
    const double weight = to_number(call["a hot phrase's weight"], weights[hotwords.size()]);
    hotwords.push_back({.phrase = std::move(phrase), .weight = weight});
  }
  call.expect(kWorkPerScore * static_cast<double>(hotwords.size()));
  return call.run([&] { return decoder.compile(hotwords); });
}

void expect_search(Call& call, const Tensor& scores) {
  if (scores.defined()) call.expect(kWorkPerScore * static_cast<double>(scores.numel()));
}

nb::list decode(const CtcDecoder& decoder, handle log_probs, const nb::dict& given, handle progress) {
  Call call("decode");
  const Tensor scores = call.input("log_probs", log_probs);
  const SearchOptions options = to_options(call, given);
  const Progress report = to_progress(call["progress"], progress);
  expect_search(call, scores);
  return Results().of(call.run([&] { return decoder.decode(scores, options, report); }));
}

nb::list decode_batch(const CtcDecoder& decoder, handle log_probs, handle input_lengths, handle batch_first,
                      const nb::dict& given, handle progress) {
  Call call("decode_batch");
  const SearchOptions options = to_options(call, given);
  const Progress report = to_progress(call["progress"], progress);
  call.expect_long();
  std::vector<std::vector<Transcript>> batch;
  if (is_list(log_probs)) {
    if (!input_lengths.is_none()) fail("decode_batch", "log_probs is a list, so input_lengths must be None");
    const TensorArray scores = call.inputs("log_probs", log_probs);
    batch = call.run([&] { return decoder.decode_batch(scores, options, report); });
  } else {
    const Tensor scores = call.input("log_probs", log_probs);
    const Tensor lengths = call.integers("input_lengths", input_lengths);
    const bool is_batch_first = to_flag(call["batch_first"], batch_first);
    batch = call.run([&] { return decoder.decode_padded(scores, lengths, is_batch_first, options, report); });
  }
  const Results results;
  return to_list(batch, [&](const std::vector<Transcript>& transcripts) { return results.of(transcripts); });
}

/// A stream that refuses a second call during a `push`, which runs without the GIL.
class GuardedStream {
 public:
  explicit GuardedStream(DecoderStream stream) : stream_(std::move(stream)) {}

  nb::object push(handle log_probs, handle progress) {
    Call call("push");
    const Tensor scores = call.input("log_probs", log_probs);
    const Progress report = to_progress(call["progress"], progress);
    expect_search(call, scores);
    check_idle("push");
    const Pushing pushing(is_pushing_);
    return Results().of(call.run([&] { return stream_.push(scores, report); }));
  }

  nb::list finish() {
    check_idle("finish");
    const std::vector<Transcript> transcripts = stream_.finish();
    return Results().of(transcripts);
  }

  std::int64_t frames() const {
    check_idle("frames");
    return stream_.frames();
  }

 private:
  struct Pushing {
    explicit Pushing(bool& flag) : is_pushing(flag) { is_pushing = true; }
    ~Pushing() { is_pushing = false; }
    Pushing(const Pushing&) = delete;
    Pushing& operator=(const Pushing&) = delete;

    bool& is_pushing;
  };

  void check_idle(const char* op) const {
    if (is_pushing_) fail(op, "the stream is in the middle of a push; give each thread a stream of its own");
  }

  DecoderStream stream_;
  /// The GIL guards it.
  bool is_pushing_ = false;
};

GuardedStream start_stream(const CtcDecoder& decoder, const nb::dict& given, handle keep_final) {
  const Call call("stream");
  return GuardedStream(decoder.stream(to_options(call, given), to_flag(call["keep_final"], keep_final)));
}

}  // namespace

void bind_ctc_decoder(nb::module_& module) {
  nb::class_<Hotwords>(module, "_Hotwords").def("unspellable", [](const Hotwords& hotwords) {
    return to_list(hotwords.unspellable(), from_utf8);
  });
  nb::class_<GuardedStream>(module, "_DecoderStream")
      .def("push", &GuardedStream::push, parameter("log_probs"), parameter("progress"))
      .def("finish", &GuardedStream::finish)
      .def("frames", &GuardedStream::frames);
  nb::class_<CtcDecoder>(module, "_CtcDecoder")
      .def("unit", unit_of)
      .def("blank", &CtcDecoder::blank)
      .def("check", check, nb::arg("options"))
      .def("compile", compile, parameter("phrases"), parameter("weights"))
      .def("decode", decode, parameter("log_probs"), nb::arg("options"), parameter("progress"))
      .def("decode_batch", decode_batch, parameter("log_probs"), parameter("input_lengths"),
           parameter("batch_first"), nb::arg("options"), parameter("progress"))
      .def("stream", start_stream, nb::arg("options"), parameter("keep_final"));
  module.def("_ctc_decoder", make_decoder, parameter("labels"), parameter("model"), parameter("blank"),
             parameter("allowed_words"), parameter("known_words"), parameter("unit"));
}

}  // namespace sternway::python
