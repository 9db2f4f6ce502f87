// The native part of sternway.NgramModel, which _ngram_model.py completes.
#include <algorithm>

#include "bindings.h"
#include "call.h"
#include "sternway/ngram_model.h"
#include "utf8.h"

namespace sternway::python {
namespace {

using nb::handle;

constexpr const char* kOp = "NgramModel";

NgramModel open_model(handle path) {
  Call call(kOp);
  const std::string file = to_path(call["path"], path);
  call.expect_long();
  return call.run([&] { return NgramModel(file); });
}

NgramModel read_arpa(handle name, handle read) {
  Call call(kOp);
  const std::string file = to_path(call["path"], name);
  const NgramModel::Source source = [read](char* buffer, std::size_t size) {
    const WithGil locked;
    const auto block = nb::cast<nb::bytes>(calling_python([&] { return read(size); }));
    const std::size_t count = std::min(size, block.size());
    std::copy_n(block.c_str(), count, buffer);
    return count;
  };
  call.expect_long();
  return call.run([&] { return NgramModel(file, source); });
}

SentenceMarkers to_markers(handle bos, handle eos) {
  return {.bos = to_flag({kOp, "bos"}, bos), .eos = to_flag({kOp, "eos"}, eos)};
}

bool contains(const NgramModel& model, handle word) { return model.contains(to_utf8({kOp, "word"}, word)); }

nb::list words(const NgramModel& model) { return to_list(model.words(), from_utf8); }

float score(const NgramModel& model, handle sentence, handle bos, handle eos) {
  return model.score(to_utf8({kOp, "sentence"}, sentence), to_markers(bos, eos));
}

nb::list word_scores(const NgramModel& model, handle sentence, handle bos, handle eos) {
  return to_list(model.word_scores(to_utf8({kOp, "sentence"}, sentence), to_markers(bos, eos)),
                 [](const WordScore& word) {
                   return nb::make_tuple(word.log10_probability, word.ngram_length, word.is_unknown);
                 });
}

}  // namespace

void bind_ngram_model(nb::module_& module) {
  nb::class_<NgramModel>(module, "_NgramModel")
      .def("order", &NgramModel::order)
      .def("contains", contains, parameter("word"))
      .def("words", words)
      .def("score", score, parameter("sentence"), parameter("bos"), parameter("eos"))
      .def("word_scores", word_scores, parameter("sentence"), parameter("bos"), parameter("eos"));
  module.def("_open_ngram_model", open_model, parameter("path"));
  module.def("_read_arpa", read_arpa, parameter("name"), parameter("read"));
}

}  // namespace sternway::python
