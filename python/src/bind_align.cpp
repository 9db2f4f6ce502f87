// ctc_align and its result.
#include "bindings.h"
#include "call.h"
#include "progress.h"
#include "sternway/align.h"

namespace sternway::python {
namespace {

using nb::handle;

Alignment call_ctc_align(handle log_probs, handle targets, handle input_lengths, handle target_lengths,
                         handle blank, handle batch_first, handle wildcard, handle wildcard_penalty,
                         handle progress) {
  Call call("ctc_align");
  const Tensor scores = call.input("log_probs", log_probs);
  const Tensor labels = call.targets(targets);
  const Tensor frame_counts = call.integers("input_lengths", input_lengths);
  const Tensor label_counts = call.integers("target_lengths", target_lengths);

  AlignOptions options{to_integer(call["blank"], blank), to_flag(call["batch_first"], batch_first)};
  if (!wildcard.is_none()) options.wildcard = to_integer(call["wildcard"], wildcard);
  options.wildcard_penalty = to_number(call["wildcard_penalty"], wildcard_penalty);
  options.progress = to_progress(call["progress"], progress);

  // A bound on the cells of the lattices.
  call.expect(static_cast<double>(scores.numel()) * static_cast<double>(labels.numel()));
  return call.run([&] { return ctc_align(scores, labels, frame_counts, label_counts, options); });
}

nb::list spans_of(const Alignment& alignment, handle sequence) {
  const nb::object token_span = nb::module_::import_("sternway._token_span").attr("TokenSpan");
  nb::list spans;
  for (const TokenSpan& span : alignment.spans(to_integer({"Alignment.spans", "sequence"}, sequence))) {
    spans.append(token_span(span.token, span.start, span.end, span.score));
  }
  return spans;
}

}  // namespace

void bind_align(nb::module_& module) {
  nb::class_<Alignment>(module, "Alignment", "The result of `ctc_align`.")
      .def_prop_ro(
          "paths", [](const Alignment& self) { return to_object(self.paths); },
          "int64 [B, T]: the class of each frame, or the wildcard; -1 in padding and where there is no path.")
      .def_prop_ro(
          "scores", [](const Alignment& self) { return to_object(self.scores); },
          "float64 [B]: the log-probability of each path; -inf if there is none, and NaN after NaN or +inf.")
      .def("spans", spans_of, parameter("sequence"),
           "One TokenSpan per label of that sequence's target, or none if it has no path.")
      .def("__repr__", [](const Alignment& self) {
        return nb::str("Alignment(paths={!r}, scores={!r})")
            .format(to_object(self.paths), to_object(self.scores));
      });

  module.def(
      "ctc_align", call_ctc_align, parameter("log_probs"), parameter("targets"), optional("input_lengths"),
      optional("target_lengths"), nb::kw_only(), parameter("blank") = 0, parameter("batch_first") = false,
      optional("wildcard"), parameter("wildcard_penalty") = AlignOptions().wildcard_penalty,
      optional("progress"),
      "The most probable CTC path of each target, exactly as a float64 Viterbi search finds it.\n\n"
      "The arguments are those of `ctc_loss`, on the CPU. A label equal to `wildcard`, an id outside the\n"
      "vocabulary, absorbs any speech that the target leaves out there. `progress(fraction)` is called on\n"
      "this thread; an exception from it, or Ctrl-C, ends the call.");
}

}  // namespace sternway::python
