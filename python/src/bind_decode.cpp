// The two CTC decoders.
#include <chrono>

#include "bindings.h"
#include "call.h"
#include "progress.h"
#include "sternway/decode.h"

namespace sternway::python {
namespace {

using nb::handle;

/// Turns a decoder's results into Python lists. That can take longer than the search, so it goes on reporting
/// progress, and holds the final 1 back until the lists are complete.
class ListBuilder {
 public:
  ListBuilder(Call& call, handle progress) : call_(call), report_(to_progress(call["progress"], progress)) {}

  /// The `progress` option for the search.
  std::function<void(double)> search_progress() {
    return [this](double fraction) {
      if (fraction < 1) report_(fraction_ = fraction);
    };
  }

  /// A list of `convert(item)` for each item. It is hidden from the garbage collector until `finish`, since
  /// each collection would read all that has been built, without a pause.
  template <class Item, class Convert>
  nb::object list_of(const std::vector<Item>& items, const Convert& convert) {
    nb::object list = lists_.emplace_back(checked(PyList_New(std::ssize(items))));
    PyObject_GC_UnTrack(list.ptr());
    for (Py_ssize_t i = 0; i < std::ssize(items); ++i) {
      PyObject* const item = convert(items[i]);
      if (item == nullptr) throw nb::python_error();
      PyList_SetItem(list.ptr(), i, item);
      if (--items_left_ == 0) report_if_due();
    }
    return list;
  }

  nb::object list_of(const std::vector<std::int64_t>& values) { return list_of(values, PyLong_FromLongLong); }

  nb::object finish(nb::object result) {
    report_(1);
    for (const nb::object& list : lists_) PyObject_GC_Track(list.ptr());
    return result;
  }

 private:
  using Clock = std::chrono::steady_clock;

  static constexpr std::chrono::milliseconds kInterval{35};
  static constexpr int kItemsPerClockRead = 4096;

  /// Repeats the search's last fraction every few hundredths of a second, and lets other threads run.
  void report_if_due() {
    items_left_ = kItemsPerClockRead;
    if (Clock::now() < next_report_) return;
    call_.run([&] { report_(fraction_); });
    next_report_ = Clock::now() + kInterval;
  }

  Call& call_;
  std::function<void(double)> report_;
  double fraction_ = 0;
  std::vector<nb::object> lists_;
  int items_left_ = kItemsPerClockRead;
  Clock::time_point next_report_ = Clock::now() + kInterval;
};

nb::object call_greedy(handle log_probs, handle input_lengths, handle blank, handle batch_first,
                       handle progress) {
  Call call("ctc_greedy_decode");
  const Tensor scores = call.input("log_probs", log_probs);
  const Tensor lengths = call.integers("input_lengths", input_lengths);
  ListBuilder builder(call, progress);
  const GreedyDecodeOptions options{.blank = to_integer(call["blank"], blank),
                                    .batch_first = to_flag(call["batch_first"], batch_first),
                                    .progress = builder.search_progress()};
  const auto results = call.run([&] { return ctc_greedy_decode(scores, lengths, options); });
  return builder.finish(
      builder.list_of(results, [&](const auto& labels) { return builder.list_of(labels).release().ptr(); }));
}

nb::object call_beam(handle log_probs, handle input_lengths, handle beam_width, handle n_best, handle blank,
                     handle batch_first, handle progress) {
  Call call("ctc_beam_decode");
  const Tensor scores = call.input("log_probs", log_probs);
  const Tensor lengths = call.integers("input_lengths", input_lengths);
  ListBuilder builder(call, progress);
  const BeamDecodeOptions options{.beam_width = to_integer(call["beam_width"], beam_width),
                                  .n_best = to_integer(call["n_best"], n_best),
                                  .blank = to_integer(call["blank"], blank),
                                  .batch_first = to_flag(call["batch_first"], batch_first),
                                  .progress = builder.search_progress()};
  // A bound on the candidates.
  call.expect(static_cast<double>(scores.numel()) * static_cast<double>(options.beam_width));
  const auto results = call.run([&] { return ctc_beam_decode(scores, lengths, options); });

  const nb::object type = nb::module_::import_("sternway._hypothesis").attr("Hypothesis");
  const auto to_hypothesis = [&](const Hypothesis& hypothesis) {
    return PyObject_CallFunction(type.ptr(), "OdO", builder.list_of(hypothesis.tokens).ptr(),
                                 hypothesis.score, builder.list_of(hypothesis.frames).ptr());
  };
  return builder.finish(builder.list_of(results, [&](const auto& hypotheses) {
    return builder.list_of(hypotheses, to_hypothesis).release().ptr();
  }));
}

}  // namespace

void bind_decode(nb::module_& module) {
  module.def("ctc_greedy_decode", call_greedy, parameter("log_probs"), optional("input_lengths"),
             nb::kw_only(), parameter("blank") = 0, parameter("batch_first") = false, optional("progress"),
             "Per sequence, the best class of each frame, with repeats merged and blanks dropped.\n\n"
             "`log_probs` is [T, B, V], or [B, T, V] with `batch_first`, or Ragged [sum T, V], on the CPU.\n"
             "NaN or +inf in a frame is an error.");
  module.def(
      "ctc_beam_decode", call_beam, parameter("log_probs"), optional("input_lengths"), nb::kw_only(),
      parameter("beam_width") = BeamDecodeOptions().beam_width, parameter("n_best") = 1,
      parameter("blank") = 0, parameter("batch_first") = false, optional("progress"),
      "Per sequence, up to `n_best` hypotheses of a prefix beam search, best first.\n\n"
      "The scores are exact log-probabilities when the beam has room for every prefix, and lower\n"
      "bounds otherwise. `beam_width` is at most 65,536. NaN or +inf in a frame gives one hypothesis,\n"
      "whose score is NaN.");
}

}  // namespace sternway::python
