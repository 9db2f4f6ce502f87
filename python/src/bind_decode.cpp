// The two CTC decoders.
#include "bindings.h"
#include "call.h"
#include "progress.h"
#include "sternway/decode.h"

namespace sternway::python {
namespace {

using nb::handle;

template <class Item, class Convert>
nb::object list_of(const std::vector<Item>& items, const Convert& convert) {
  nb::object list = checked(PyList_New(0));
  for (const Item& item : items) {
    if (PyList_Append(list.ptr(), convert(item).ptr()) != 0) throw nb::python_error();
  }
  return list;
}

nb::object list_of_integers(const std::vector<std::int64_t>& values) {
  nb::object list = checked(PyList_New(std::ssize(values)));
  for (Py_ssize_t i = 0; i < std::ssize(values); ++i) {
    PyObject* const value = PyLong_FromLongLong(values[i]);
    if (value == nullptr) throw nb::python_error();
    PyList_SET_ITEM(list.ptr(), i, value);
  }
  return list;
}

nb::object call_greedy(handle log_probs, handle input_lengths, handle blank, handle batch_first,
                       handle progress) {
  Call call("ctc_greedy_decode");
  const Tensor scores = call.input("log_probs", log_probs);
  const Tensor lengths = call.integers("input_lengths", input_lengths);
  const GreedyDecodeOptions options{to_integer(call["blank"], blank),
                                    to_flag(call["batch_first"], batch_first),
                                    to_progress(call["progress"], progress)};
  return list_of(call.run([&] { return ctc_greedy_decode(scores, lengths, options); }), list_of_integers);
}

nb::object call_beam(handle log_probs, handle input_lengths, handle beam_width, handle n_best, handle blank,
                     handle batch_first, handle progress) {
  Call call("ctc_beam_decode");
  const Tensor scores = call.input("log_probs", log_probs);
  const Tensor lengths = call.integers("input_lengths", input_lengths);
  const BeamDecodeOptions options{to_integer(call["beam_width"], beam_width),
                                  to_integer(call["n_best"], n_best), to_integer(call["blank"], blank),
                                  to_flag(call["batch_first"], batch_first),
                                  to_progress(call["progress"], progress)};
  // A bound on the candidates.
  call.expect(static_cast<double>(scores.numel()) * static_cast<double>(options.beam_width));
  const auto results = call.run([&] { return ctc_beam_decode(scores, lengths, options); });

  const nb::object type = nb::module_::import_("sternway._hypothesis").attr("Hypothesis");
  const auto to_hypothesis = [&](const Hypothesis& hypothesis) {
    return type(list_of_integers(hypothesis.tokens), hypothesis.score, list_of_integers(hypothesis.frames));
  };
  return list_of(results, [&](const auto& hypotheses) { return list_of(hypotheses, to_hypothesis); });
}

}  // namespace

void bind_decode(nb::module_& module) {
  module.def("ctc_greedy_decode", call_greedy, parameter("log_probs"), optional("input_lengths"),
             nb::kw_only(), parameter("blank") = 0, parameter("batch_first") = false, optional("progress"),
             "Per sequence, the best class of each frame, with repeats merged and blanks dropped.\n\n"
             "`log_probs` is [T, B, V], or [B, T, V] with `batch_first`, or Ragged [sum T, V], on the CPU.\n"
             "NaN or +inf in a frame is an error.");
  module.def("ctc_beam_decode", call_beam, parameter("log_probs"), optional("input_lengths"), nb::kw_only(),
             parameter("beam_width") = BeamDecodeOptions().beam_width, parameter("n_best") = 1,
             parameter("blank") = 0, parameter("batch_first") = false, optional("progress"),
             "Per sequence, up to `n_best` hypotheses of a prefix beam search, best first.\n\n"
             "The scores are exact log-probabilities when the beam has room for every prefix, and lower\n"
             "bounds otherwise. NaN or +inf in a frame gives one hypothesis, whose score is NaN.");
}

}  // namespace sternway::python
