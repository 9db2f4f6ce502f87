// ctc_loss, ctc_loss_and_grad and ctc_loss_grad.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "ctc_cases.h"
#include "sternway/error.h"

namespace sternway::table {
namespace {

void add_enumerated(Table& table) {
  for (int64_t turn = 0; turn < 16; ++turn) {
    const int64_t classes = 2 + turn % 3;
    add(table, "enumerated", turn < 8,
        in_some_form({.frames = {6, 5, 4, 3, 2, 1, 6, 4},
                      .labels = {3, 2, 4, 2, 1, 1, 0, 2},
                      .classes = classes,
                      .dtype = rotating(kFloatingDTypes, turn),
                      .repeat_percent = 40,
                      .options = {.blank = turn % classes, .from_logits = turn / 4 % 2 == 0},
                      .enumerate = true},
                     turn));
  }
}

void add_hessians(Table& table) {
  int64_t turn = 0;
  const auto add_hessian = [&](const char* group, bool chosen, CtcCase spec) {
    spec.hessian = true;
    spec.dtype = some_dtype(turn);
    spec.upstream = static_cast<Upstream>(turn / 2 % 3);
    spec.options = {.blank = turn % 5 == 0 ? -1 : 0,
                    .reduction = static_cast<Reduction>(turn % 4 % 3),
                    .from_logits = turn % 8 < 5,
                    .norm_by_times = turn % 11 == 0};
    spec = in_some_form(spec, turn);
    if (turn % 4 == 3) spec.arrangement = kArrangements[5 + turn % 10];
    add(table, text("hessian/", group), chosen, spec);
    ++turn;
  };
  const auto masking = [](double mask) {
    return [mask](Sequence& sequence, int64_t index) {
      // Sequence 0 needs the masked class, 1 can do without it, and 2 has a NaN.
      for (int64_t t = 0; index < 2 && t < sequence.frames; t += index + 1)
        sequence.score(t, sequence.labels[1]) = mask;
      if (index == 2 && mask == -kInf) sequence.score(3, 2) = kNaN;
    };
  };
  for (const int64_t classes : {3, 11, 29, 300}) {
    for (int round = 0; round < 4; ++round) {
      // Sequence 3 cannot fit, 4 has no frames for its label, and 5 has neither frames nor labels.
      add_hessian("mixed", round < 2,
                  {.frames = {21, 13, 1, 3, 0, 0, 17}, .labels = {6, 4, 1, 5, 1, 0, 0}, .classes = classes});
      add_hessian(
          "tight", round == 0,
          {.frames = {70, 33, 48}, .labels = {47, 16, 31}, .classes = classes, .scale = 1.0 + 3 * round});
    }
    add_hessian("masked", true,
                {.frames = {19, 20, 9}, .labels = {3, 4, 2}, .classes = classes, .edit = masking(-kInf)});
    for (int round = 0; round < 2; ++round)
      add_hessian("finite_mask", true,
                  {.frames = {19, 20, 9}, .labels = {3, 4, 2}, .classes = classes, .edit = masking(-1e9)});
  }
  for (int64_t labels = 1; labels < 36; ++labels)
    add_hessian("labels", false, {.frames = {2 * labels + 3}, .labels = {labels}, .classes = 2 + 3 * labels});
  for (const int64_t classes : {40, 600})
    add_hessian("segments", false,
                {.frames = {3100}, .labels = {classes == 40 ? 520 : 260}, .classes = classes});
}

void add_options(Table& table) {
  // Sequence 3 cannot fit, 4 has no frames for its label, and 5 has neither frames nor labels.
  const CtcCase mixed{.frames = {21, 13, 1, 3, 0, 0, 17},
                      .labels = {6, 4, 1, 5, 1, 0, 0},
                      .classes = 11,
                      .through_tape = true};
  const CtcCase feasible{.frames = {21, 13, 9}, .labels = {6, 0, 3}, .classes = 11, .through_tape = true};
  const CtcCase full{.frames = {12, 12}, .labels = {4, 4}, .classes = 5, .through_tape = true};
  int64_t turn = 0;
  for (const CtcCase& base : {mixed, feasible, full}) {
    for (const Reduction reduction : {Reduction::none, Reduction::sum, Reduction::mean}) {
      for (int flags = 0; flags < 8; ++flags) {
        for (const Upstream upstream : {Upstream::none, Upstream::scalar, Upstream::each}) {
          CtcCase spec = in_some_form(base, turn + turn / 3);
          spec.dtype = some_dtype(turn);
          spec.options = {.blank = rotating(std::array{0, -1, 3, -5, 4}, turn),
                          .reduction = reduction,
                          .from_logits = flags % 2 == 0,
                          .zero_infinity = flags / 2 % 2 == 1,
                          .norm_by_times = flags / 4 == 1};
          spec.upstream = upstream;
          add(table, "options", turn++ % 11 == 0, spec);
        }
      }
    }
  }
  for (const Arrangement& arrangement : kArrangements) {
    for (int form = 0; form < 3; ++form, ++turn) {
      CtcCase spec = in_some_form({.frames = {19, 7, 12},
                                   .labels = {5, 3, 2},
                                   .classes = 37,
                                   .dtype = some_dtype(turn),
                                   .upstream = Upstream::each},
                                  turn + turn / 9 * 3);
      spec.arrangement = arrangement;
      add(table, "strides", turn / 3 % 3 == form, spec);
    }
  }
  // What has no gradient keeps none, as when the loss of 0 goes through a square root.
  for (const DType dtype : kFloatingDTypes) {
    add(table, "infinite_weight", true,
        in_some_form({.frames = {1, 9, 0},
                      .labels = {2, 12, 1},
                      .classes = dtype == DType::float32 ? 300 : 7,
                      .dtype = dtype,
                      .options = {.zero_infinity = true},
                      .upstream = Upstream::each,
                      .upstream_scale = kInf,
                      .through_tape = true},
                     turn++));
  }
  // Unless the weight comes first, most of this gradient is below the range of float16.
  add(table, "loss_scaling", true,
      {.frames = {20, 20},
       .labels = {3, 4},
       .classes = 300,
       .dtype = DType::float16,
       .scale = 6,
       .upstream = Upstream::scalar,
       .upstream_scale = 16384,
       .through_tape = true});
}

void add_sizes(Table& table) {
  int64_t turn = 0;
  const auto add_sized = [&](const char* group, bool chosen, CtcCase spec) {
    spec.dtype = some_dtype(turn);
    spec.options.from_logits = turn % 4 != 3;
    add(table, group, chosen, in_some_form(spec, turn++));
  };
  add_sized("classes", true, {.frames = {9, 1, 0}, .labels = {0, 0, 0}, .classes = 1});
  for (int64_t classes = 2; classes <= 70; ++classes) {
    add_sized("classes", classes % 6 == 2,
              {.frames = {19, 10},
               .labels = {5, 2},
               .classes = classes,
               .options = {.blank = classes * 5 / 7 - 1}});
  }
  for (const int64_t classes :
       {127, 128, 129, 255, 256, 257, 512, 513, 1023, 1024, 1025, 2048, 2049, 4096, 4097, 5000, 6625, 7000}) {
    add_sized("classes", true,
              {.frames = {classes < 2000 ? 6 : 2}, .labels = {classes < 2000 ? 2 : 1}, .classes = classes});
    add_sized(
        "classes", false,
        {.frames = {11, 6}, .labels = {4, 2}, .classes = classes, .scale = 4, .options = {.blank = -1}});
  }
  for (int64_t labels = 0; labels <= 70; ++labels) {
    add_sized("labels", labels % 16 < 2 || labels % 8 == 7,
              {.frames = {labels * 3 / 2 + 5, labels + 20}, .labels = {labels, labels / 2}, .classes = 9});
  }
  for (const int64_t middle : {96, 128, 160, 256, 512, 1024, 2048}) {
    for (const int64_t labels : {middle - 1, middle, middle + 1}) {
      add_sized("labels", true,
                {.frames = {labels + labels / 12}, .labels = {labels}, .classes = 7, .repeat_percent = 2});
    }
  }
  add_sized("labels", false, {.frames = {1500, 40, 700}, .labels = {1100, 3, 300}, .classes = 32});
  for (int64_t frames = 1; frames <= 70; ++frames) {
    add_sized(
        "frames", frames % 16 < 2 || frames % 16 == 15,
        {.frames = {frames, frames - 1, frames / 2}, .labels = {frames / 4, 1, frames / 3}, .scale = 3});
  }
  for (const int64_t frames : {127, 128, 129, 255, 256, 257, 1023, 1024, 1025}) {
    add_sized("frames", frames % 2 == 1, {.frames = {frames, 3}, .labels = {frames % 13 + 9, 1}, .scale = 3});
  }
  for (const int64_t batch : {0, 1, 2, 7, 8, 9, 31, 33, 257, 300, 1030}) {
    for (const Reduction reduction : {Reduction::none, Reduction::sum, Reduction::mean}) {
      // The mean of nothing is not specified.
      if (batch == 0 && reduction == Reduction::mean) continue;
      CtcCase spec{.classes = 5, .options = {.reduction = reduction, .zero_infinity = true}};
      for (int64_t b = 0; b < batch; ++b) {
        spec.frames.push_back(9 - b * 5 % 7);
        spec.labels.push_back((b + 3) % 5);
      }
      add_sized("batch", batch == 0 || (batch <= 257 && turn / 3 % 3 == turn % 3), spec);
    }
  }
  add_sized("batch", true, {.frames = {0, 0}, .labels = {0, 2}});

  // One, two and no frames to spare, and one too few.
  const auto fit_tightly = [](Sequence& sequence, int64_t index) {
    sequence.frames = frames_needed(sequence.labels) + 2 - index;
    sequence.scores.resize(sequence.frames * sequence.classes);
  };
  for (const int64_t labels : {1, 2, 7, 8, 9, 16, 17, 31, 32, 33, 64, 65, 129, 300}) {
    for (const int repeat_percent : {0, 30, 100}) {
      add_sized(text("tight_with_repeats_", repeat_percent).c_str(), labels < 66 && turn % 2 == 0,
                {.frames = std::vector<int64_t>(4, 2 * labels + 1),
                 .labels = std::vector<int64_t>(4, labels),
                 .scale = 2,
                 .repeat_percent = repeat_percent,
                 .edit = fit_tightly});
    }
  }
  // Enough work for several threads.
  add_sized("threaded", false,
            {.frames = std::vector<int64_t>(32, 150), .labels = std::vector<int64_t>(32, 40), .classes = 28});
  add_sized("threaded", false,
            {.frames = {500, 20, 333, 499, 100}, .labels = {150, 5, 99, 1, 60}, .classes = 32});
  add_sized("threaded", false, {.frames = {100, 90, 3}, .labels = {20, 31, 1}, .classes = 1024});
}

/// The CPU runs short sequences side by side, so these batches fill several vectors and part of another.
void add_short_sequences(Table& table) {
  constexpr std::array kClasses{2, 7, 11, 15, 16, 17, 31, 37, 48, 97, 130};
  constexpr std::array kFrames{1, 2, 9, 25, 50, 101, 160};
  for (int64_t turn = 0; turn < 154; ++turn) {
    const int64_t frames = rotating(kFrames, turn);
    const int64_t labels = std::min<int64_t>(frames * (1 + turn % 4) / 4, 30);
    CtcCase spec{.classes = rotating(kClasses, turn),
                 .dtype = some_dtype(turn),
                 .scale = rotating(std::array{1.0, 1.0, 3.0, 8.0, 25.0}, turn),
                 .options = {.blank = turn % 3 == 1 ? -1 : 0,
                             .reduction = static_cast<Reduction>(turn / 5 % 3),
                             .from_logits = turn % 4 != 2,
                             .zero_infinity = turn % 2 == 0},
                 .upstream = static_cast<Upstream>(turn / 3 % 3)};
    for (int64_t b = 0; b < 13 + turn % 9; ++b) {
      spec.frames.push_back(turn % 3 == 0 ? frames : frames - b * 7 % (frames / 2 + 1));
      spec.labels.push_back(turn % 6 == 0 ? labels : labels - b * 5 % (labels + 1));
    }
    // Scores that are taken as they are join a group only if they are log-probabilities.
    if (!spec.options.from_logits) spec.edit = [](Sequence& sequence, int64_t) { normalise(sequence); };
    add(table, "short", turn % 5 == 0, in_some_form(spec, turn));
  }
}

/// The CPU keeps the exponentials of the first two shapes, and threads share the rows of one sequence.
void add_large_alphabets(Table& table) {
  constexpr std::array<std::array<int64_t, 3>, 3> kShapes{{{21, 97, 8}, {301, 1031, 19}, {70, 4099, 5}}};
  int64_t turn = 0;
  for (const auto& [frames, classes, labels] : kShapes) {
    const auto add_edit = [&, shape = std::array{frames, classes, labels}](const char* group, double weight,
                                                                           double blank, double last) {
      for (const bool from_logits : {true, true, false}) {
        const CtcCase spec{.frames = {shape[0]},
                           .labels = {shape[2]},
                           .classes = shape[1],
                           .dtype = weight < 1 || blank < -1e4 ? DType::float32 : some_dtype(turn),
                           .options = {.from_logits = from_logits},
                           .upstream = Upstream::each,
                           .upstream_scale = weight,
                           .edit = [=](Sequence& s, int64_t) {
                             s.labels[1] = s.labels[0];
                             std::replace(s.labels.begin(), s.labels.end(), s.classes - 1, int64_t{1});
                             for (int64_t t = 0; t < s.frames; ++t) s.score(t, s.blank) += blank;
                             s.score(s.frames / 2, s.classes - 1) += last;
                           }};
        add(table, text("wide_rows/", group), turn % 4 == 0, in_some_form(spec, turn));
        ++turn;
      }
    };
    add_edit("alone", 1, 0, 0);
    add_edit("one_class_leads", 1, 0, 75);
    add_edit("tiny_weight", 1e-20, 0, 55);
    add_edit("least_weight", 1e-34, 0, 0);
    add_edit("blank_masked", 1, -1e30, 0);
  }
  // Equal terms are the worst case for the rounding of a long sum.
  add(table, "wide_rows/level", Size::medium,
      {.frames = {3}, .labels = {1}, .classes = 200'003, .edit = [](Sequence& s, int64_t) {
         std::fill(s.scores.begin(), s.scores.end(), 0.3125);
       }});
}

/// Lengths that leave concatenated labels over: an error on the CPU, and NaN for all on an accelerator.
void check_leftover_labels(Trial& trial) {
  const auto on_device = [&](const std::vector<int64_t>& values) {
    return Tensor::from_values(values).to(trial.device);
  };
  const Tensor logits = Tensor::zeros({5, 2, 4}, DType::float32, trial.device);
  try {
    const auto losses =
        ctc_loss(logits, on_device({1, 2, 3, 1, 2, 3}), {}, on_device({2, 2})).to_vector<float>();
    if (trial.device == kCpu || !std::isnan(losses[0]) || !std::isnan(losses[1])) {
      trial.failures.push_back(text("got the losses ", losses[0], " and ", losses[1]));
    }
  } catch (const ValueError&) {
    if (trial.device != kCpu) throw;
  }
}

void add_faults(Table& table) {
  table.push_back({"ctc/bad/labels_left_over", Size::small, check_leftover_labels});
  int64_t turn = 0;
  for (const auto& [name, fault] : kFaults) {
    add(table, text("bad/", name), true,
        {.frames = {10, 12, 9},
         .labels = {3, 4, 2},
         .dtype = some_dtype(turn),
         .options = {.zero_infinity = turn % 2 == 0},
         .targets =
             fault.where == Fault::target_length ? TargetForm::padded : static_cast<TargetForm>(turn % 3),
         .integers = fault.value <= INT32_MAX && turn % 2 == 1 ? DType::int32 : DType::int64,
         .fault = fault});
    ++turn;
  }
}

void add_long_inputs(Table& table) {
  const auto add_long = [&](Size size, int64_t frames, int64_t labels, double scale,
                            DType dtype = DType::float32) {
    add(table, "long", size,
        {.frames = {frames}, .labels = {labels}, .classes = 32, .dtype = dtype, .scale = scale});
  };
  for (const double scale : {1.0, 10.0, 100.0}) {
    add_long(Size::small, 300, 40, scale);
    add_long(Size::medium, 2000, 300, scale);
    add_long(Size::medium, 600, 100, scale, DType::float64);
    add_long(Size::large, 20'000, 20, scale);
    add_long(Size::large, 20'000, 600, scale);
    add(table, "long", Size::medium,
        {.frames = {900}, .labels = {80}, .classes = 300, .scale = scale, .options = {.from_logits = false}});
  }
  // From where doubles hold every state to where they cannot.
  for (const double scale : {3.0, 6.0, 8.0, 13.0, 20.0}) {
    add_long(Size::small, 150, 37, scale);
    add_long(Size::medium, 700, 130, scale);
    add_long(Size::medium, 200, 170, scale);
    // A target that needs most cache lines of a row.
    add(table, "wide_rows", scale < 7 ? Size::small : Size::medium,
        {.frames = {45, 1, 30}, .labels = {20, 1, 3}, .classes = 517, .scale = scale});
  }
  // Equal scores must stay exactly equal, or the error would grow with the length.
  add(table, "long_level", Size::medium,
      {.frames = {16'000}, .labels = {3}, .classes = 4, .edit = [](Sequence& s, int64_t) {
         std::fill(s.scores.begin(), s.scores.end(), -1.375);
       }});
  // Every path crosses a mask, which takes the exact route; with -inf, none is left.
  for (const double mask : {-1e30, -kInf}) {
    for (const int64_t labels : {3, 63, 64, 65, 140}) {
      add(table, text("long_masked_by_", mask), labels == 65,
          {.frames = {labels == 3 ? 6000 : 3 * labels, 2 * labels},
           .labels = {labels, labels},
           .scale = labels == 3 ? 0.0 : 1.0,
           .edit = [=](Sequence& s, int64_t index) {
             // The second sequence also has to avoid scores of -inf, and ends in a label that it may not
             // take.
             std::replace(s.labels.begin(), s.labels.end(), int64_t{5}, int64_t{4});
             s.labels[index == 0 ? labels / 2 : labels - 1] = 5;
             for (int64_t t = 0; t < s.frames; ++t) {
               s.score(t, 5) = mask;
               if (index == 1 && t % 7 == 3) s.score(t, t / 7 % 5) = -kInf;
             }
           }});
    }
  }
  add(table, "long_uniform", Size::medium, {.frames = {16'000}, .labels = {3}, .classes = 4, .scale = 0});
  add_long(Size::large, 20'000, 4000, 1);
  add_long(Size::large, 20'000, 4000, 100);
  add_long(Size::large, 6000, 2100, 10, DType::float64);
  add_long(Size::large, 6000, 2100, 3, DType::bfloat16);
  // Gradients that the CPU writes past its cache, in rows that start anywhere in a cache line.
  for (const DType dtype : kFloatingDTypes) {
    const int64_t frames = 1200 / size_of(dtype);
    add(table, "streamed", Size::large,
        {.frames = {frames, 1, frames - 9}, .labels = {9, 1, 20}, .classes = 4099, .dtype = dtype});
  }
  add(table, "long", Size::large,
      {.frames = {10'000, 9500}, .labels = {9000, 17}, .classes = 32, .repeat_percent = 3});
  add(table, "long", Size::large,
      {.frames = {5000, 4000, 100, 4999}, .labels = {1500, 2000, 10, 700}, .classes = 100, .scale = 5});
  for (const Dims& shape :
       {Dims{500, 32, 32, 150}, Dims{2000, 4, 32, 600}, Dims{400, 8, 1024, 80}, Dims{80, 8, 6625, 12}}) {
    add(table, "speech", Size::large,
        {.frames = std::vector<int64_t>(shape[1], shape[0]),
         .labels = std::vector<int64_t>(shape[1], shape[3]),
         .classes = shape[2]});
  }
}

void add_gradients(Table& table) {
  for (int turn = 0; turn < 3; ++turn) {
    const CtcOptions options{
        .blank = -turn, .reduction = static_cast<Reduction>(turn), .from_logits = turn != 1};
    table.push_back(
        {text("ctc/finite_differences/", turn), Size::small, [=](Trial& trial) {
           const Tensor targets = Ragged::from_lengths(upload(integer_array({1, 1, 1}), kCpu), {{2, 1}});
           const Tensor lengths = upload(integer_array({4, 2}), kCpu);
           trial.expect_true_gradient(trial.random.normal({4, 2, 4}, DType::float64), [&](const Tensor& x) {
             return ctc_loss(x, targets, lengths, {}, options);
           });
         }});
  }
  for (int64_t turn = 0; turn < 120; ++turn) {
    const int64_t classes = rotating(std::array{1, 5, 16, 29, 70, 256, 1027}, turn);
    CtcCase spec =
        in_some_form({.frames = turn % 5 == 0 ? std::vector<int64_t>{6, 6}
                                              : std::vector<int64_t>{turn == 118 ? 200 : 7, 0, 3, 7},
                      .classes = classes,
                      .dtype = rotating(kFloatingDTypes, turn),
                      .options = {.norm_by_times = turn / 4 % 2 == 0},
                      .upstream = turn / 8 % 2 == 0 ? Upstream::each : Upstream::scalar,
                      .upstream_scale = turn % 9 == 2   ? kInf
                                        : turn % 9 == 7 ? kNaN
                                                        : 1},
                     turn);
    spec.arrangement = turn % 11 == 3 ? Arrangement{"in_place", {}, {}, {Strides::on_first_input}}
                                      : rotating(kArrangements, turn);
    table.push_back({"ctc_loss_grad/" + describe(spec), small_if(turn < 20, 28 * classes),
                     [=](Trial& trial) { check_ctc_loss_grad(trial, spec); }});
  }
}

}  // namespace

void add_ctc_cases(Table& table) {
  add_enumerated(table);
  add_options(table);
  add_hessians(table);
  add_sizes(table);
  add_short_sequences(table);
  add_large_alphabets(table);
  add_ctc_hard_score_cases(table);
  add_ctc_mask_cases(table);
  add_faults(table);
  add_long_inputs(table);
  add_gradients(table);
}

}  // namespace sternway::table
