// CTC on scores that are invalid, masked, or at the edge of a route's range.
#include "ctc_cases.h"

namespace sternway::table {
namespace {

/// `spec` with enough neighbours to fill the widest vector, and with log-probabilities in place of raw
/// scores.
CtcCase in_a_group(CtcCase spec) {
  spec.frames.resize(8, 22);
  spec.labels.resize(8, 5);
  spec.edit = [edit = spec.edit, from_logits = spec.options.from_logits](Sequence& sequence, int64_t index) {
    if (!from_logits) normalise(sequence);
    edit(sequence, index);
  };
  return spec;
}

}  // namespace

/// Edits of sequence 1, which its neighbours must not notice.
void add_ctc_hard_score_cases(Table& table) {
  int64_t turn = 0;
  const auto add_edit = [&](const std::string& group, const std::function<void(Sequence&, DType)>& edit) {
    for (const DType dtype : kFloatingDTypes) {
      for (const bool from_logits : {true, false}) {
        CtcCase spec{.frames = {30, 37, 9},
                     .labels = {8, 10, 2},
                     .classes = rotating(std::array{13, 41, 150}, turn / 2),
                     .dtype = dtype,
                     .options = {.from_logits = from_logits,
                                 .zero_infinity = group.starts_with("spoilt") && turn % 3 == 0}};
        spec.edit = [=](Sequence& sequence, int64_t index) {
          if (index == 1) edit(sequence, dtype);
        };
        add(table, group, turn % 8 == 4 || turn % 8 == turn / 8 % 8, in_some_form(spec, turn));
        if (dtype == DType::float32) add(table, group, false, in_some_form(in_a_group(spec), turn));
        ++turn;
      }
    }
  };
  const auto unused_class = [](const Sequence& sequence) {
    int64_t label = sequence.classes - 1;
    while (std::count(sequence.labels.begin(), sequence.labels.end(), label) > 0) --label;
    return label;
  };
  const auto mask = [](Sequence& sequence, int64_t label, double value) {
    for (int64_t t = 0; t < sequence.frames; ++t) sequence.score(t, label) = value;
  };

  for (const double bad : {kNaN, kInf}) {
    add_edit(text("spoilt_blank_by_", bad), [=](Sequence& s, DType) { s.score(0, s.blank) = bad; });
    add_edit(text("spoilt_unreachable_label_by_", bad),
             [=](Sequence& s, DType) { s.score(s.frames - 1, s.labels[0]) = bad; });
    add_edit(text("spoilt_unused_class_by_", bad),
             [=](Sequence& s, DType) { s.score(20, unused_class(s)) = bad; });
    add_edit(text("spoilt_and_infeasible_by_", bad), [=](Sequence& s, DType) {
      s.frames = 4;
      s.scores.resize(4 * s.classes);
      s.score(3, unused_class(s)) = bad;
    });
  }
  add_edit("empty_frame", [](Sequence& s, DType) { std::fill_n(&s.score(17, 0), s.classes, -kInf); });
  for (const double level : {-kInf, -1e30, -1e9, -1e7, -1e6, -1e5, -1e4, 0.0}) {
    const std::string name = level == 0 ? "lowest" : text(level);
    const auto value = [=](DType dtype) { return level == 0 ? lowest_of(dtype) : level; };
    add_edit("unused_class_at_" + name,
             [=](Sequence& s, DType dtype) { mask(s, unused_class(s), value(dtype)); });
    add_edit("avoidable_cells_at_" + name, [=](Sequence& s, DType dtype) {
      for (int64_t t = 0; t < s.frames; t += 3)
        s.score(t, t % 2 == 0 ? s.blank : s.labels[t % 10]) = value(dtype);
    });
    add_edit("blank_needed_at_" + name, [=](Sequence& s, DType dtype) {
      s.labels[3] = s.labels[2];
      mask(s, s.blank, value(dtype));
    });
    add_edit("class_needed_once_at_" + name,
             [=](Sequence& s, DType dtype) { mask(s, s.labels[4] = unused_class(s), value(dtype)); });
    add_edit("class_needed_twice_at_" + name, [=](Sequence& s, DType dtype) {
      mask(s, s.labels[0] = s.labels[7] = unused_class(s), value(dtype));
    });
  }
  // From within the range of a ratio to the blank to beyond that of an exponent.
  for (const double level : {55.0, 66.0, 85.0, 1e3, 1e9, 1e30}) {
    add_edit(text("unused_class_rises_to_", level), [=](Sequence& s, DType dtype) {
      for (int64_t t = 11; t < s.frames; t += 2)
        s.score(t, unused_class(s)) = dtype == DType::float16 ? std::min(level, 1e3) : level;
    });
  }
  for (const double offset : {1e6, -1e6, 1e30, -1e30}) {
    add_edit(text("offset_", offset), [=](Sequence& s, DType dtype) {
      for (double& score : s.scores)
        score += dtype == DType::float16 ? std::clamp(offset, -1e3, 1e3) : offset;
    });
  }
  add_edit("one_frame_offset_beside_a_mask", [=](Sequence& s, DType dtype) {
    mask(s, s.labels[4] = unused_class(s), std::max(-1e9, lowest_of(dtype)));
    std::fill_n(&s.score(0, 0), s.classes, std::max(-1e30, lowest_of(dtype)));
  });
  add_edit("labels_800_below_blank", [](Sequence& s, DType) {
    for (int64_t i = 0; i < std::ssize(s.scores); ++i) s.scores[i] += i % s.classes == s.blank ? 400 : -400;
  });
  // Around the widest ratio to the blank that the CPU takes without exponents, which is e^62.4.
  for (const double gap : {-95.0, -63.5, -56.0, 40.0, 56.0, 63.5}) {
    add_edit(text("labels_above_blank_by_", gap), [=](Sequence& s, DType) {
      for (int64_t t = 0; t < s.frames; ++t) s.score(t, s.blank) -= gap;
    });
  }
  // The only paths take a label every frame, so the newest state loses that ratio as often as any can.
  for (int gap = 54; gap <= 72; ++gap) {
    for (const int64_t spare : {0, 1}) {
      add(table, text("steepest_by_", gap), gap % 3 == 2,
          {.frames = {24 + spare},
           .labels = {24},
           .classes = 25,
           .scale = 0,
           .edit = [=](Sequence& s, int64_t) {
             std::iota(s.labels.begin(), s.labels.end(), 1);
             for (int64_t t = 0; t < s.frames; ++t) s.score(t, s.blank) = gap + 0.25;
           }});
    }
  }
  // One label lasts until neighbouring states are further apart than the range of a double.
  for (const double lead : {17.0, 21.0, 25.0, 45.0}) {
    add_edit(text("one_label_leads_by_", lead), [=](Sequence& s, DType) {
      for (int64_t t = 0; t < s.frames; ++t) s.score(t, s.labels[t < 33 ? 1 : 8]) += lead;
    });
  }
  // The loss is within rounding of 0, from above.
  for (const double margin : {18.0, 60.0}) {
    add_edit(text("certain_by_", margin), [=](Sequence& s, DType) {
      for (int64_t t = 0; t < s.frames; ++t)
        s.score(t, t % 3 == 2 || t >= 30 ? s.blank : s.labels[t / 3]) += margin;
    });
  }
}

}  // namespace sternway::table
