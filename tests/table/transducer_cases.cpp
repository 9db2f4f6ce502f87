// rnnt_loss and tdt_loss, and each with its gradient.
#include <algorithm>
#include <numeric>

#include "transducer_check.h"

namespace sternway::table {
namespace {

using Durations = std::vector<int64_t>;

/// `turn` tells apart the cases of a group, whose names leave out most options.
void add(Table& table, const std::string& group, int64_t turn, Size size, const TransducerCase& spec) {
  const auto durations = spec.options.durations.size();
  table.push_back({.name = text("transducer/", group, "/", turn, "/", spec.dtype, "/B", spec.frames.size(),
                                "_T", longest(spec.frames), "_U", longest(spec.labels), "_V", spec.classes,
                                durations > 0 ? text("_D", durations) : "", spec.packed ? "/packed" : "",
                                spec.options.from_logits ? "" : "/log_weights",
                                spec.in_place ? "/in_place" : "", "/", spec.arrangement.name),
                   .size = size,
                   .body = [=](Trial& trial) { check_transducer(trial, spec); },
                   .is_optional = true});
}

/// Adds `spec` with the choices that no result depends on drawn from `turn`.
void add_in_some_form(Table& table, const std::string& group, int64_t turn, bool is_small,
                      TransducerCase spec) {
  Random random(text(group, turn));
  spec = with_some_inputs(std::move(spec), random.below(45'000));
  spec.packed = random.below(3) == 0;
  spec.spare = random.below(3);
  spec.in_place = random.below(4) == 0;
  add(table, group, turn, small_if(is_small), spec);
}

/// RNN-T on even turns, and the usual TDT on odd ones.
Durations either_loss(int64_t turn) { return turn % 2 == 0 ? Durations{} : Durations{0, 1, 2, 3, 4}; }

void add_durations(Table& table) {
  Durations most(64);
  std::iota(most.begin(), most.end(), 0);
  const std::vector<Durations> lists{{},
                                     {0, 1, 2},
                                     {3, 0, 2, 1},
                                     {1, 2},
                                     {0, 2, 5},
                                     {1},
                                     {2, 2, 0},
                                     {0, 1, 50},
                                     {INT64_MAX, 1, 0},
                                     {0, 7},
                                     {0, 1, 3, 4, 8, 15, 16, 17, 32},
                                     most};
  for (int64_t turn = 0; turn < 3 * std::ssize(lists); ++turn) {
    const TransducerOptions options{.durations = lists[turn / 3],
                                    .sigma = turn < 3 ? 0 : 0.05 * static_cast<double>(turn % 3),
                                    .blank = turn % 4 - 1,
                                    .from_logits = turn % 3 != 1};
    add_in_some_form(table, "enumerated", turn, turn % 4 == 0,
                     {.frames = {4, 3, 1, 2, 5, 1},
                      .labels = {2, 3, 2, 0, 1, 0},
                      .classes = 3,
                      .dtype = rotating(kFloatingDTypes, turn + turn / 4),
                      .options = options,
                      .enumerate = true});
    // With nine durations or more, the ring of a GPU's sweep no longer fits in shared memory.
    add_in_some_form(table, "durations", turn, turn % 6 == 0,
                     {.frames = {35, 14, 8},
                      .labels = {6, 4, 9},
                      .classes = 4,
                      .dtype = some_dtype(turn),
                      .options = options});
  }
}

void add_options(Table& table) {
  for (int64_t turn = 0; turn < 192; ++turn) {
    const auto bit = [turn](int place) { return (turn >> place) % 2 == 1; };
    // Sequence 3 has no frames for its label, and 4 has neither frames nor labels.
    TransducerCase spec{
        .frames = {7, 4, 1, 0, 0, 5},
        .labels = {3, 5, 2, 1, 0, 0},
        .classes = 7,
        .dtype = some_dtype(turn),
        .options = {.durations = either_loss(turn),
                    .sigma = bit(0) ? rotating(std::array{0.0, 0.05, -0.3}, turn / 6) : 0,
                    .blank = rotating(std::array{0, -1, 3, -7, 6}, turn),
                    .reduction = static_cast<Reduction>(turn % 3),
                    .from_logits = !bit(1),
                    .zero_infinity = bit(2),
                    .fastemit_lambda = bit(3) ? 0.25 : 0,
                    .delay_penalty = bit(4) ? rotating(std::array{0.4, -0.1, 6.0}, turn / 3) : 0,
                    .clamp = bit(5) ? std::optional(0.07) : std::nullopt},
        .upstream = static_cast<Upstream>(turn / 64),
        .through_tape = true};
    if (turn % 5 == 0) spec.frames = {6, 6}, spec.labels = {3, 3};
    add_in_some_form(table, "options", turn, turn % 13 == 0, spec);
  }
  for (int64_t turn = 0; turn < 4 * std::ssize(kArrangements); ++turn) {
    TransducerCase spec = with_some_inputs(TransducerCase{.frames = {5, 2, 4},
                                                          .labels = {3, 4, 0},
                                                          .classes = 37,
                                                          .dtype = some_dtype(turn),
                                                          .options = {.durations = either_loss(turn)},
                                                          .packed = turn / 2 % 2 == 1,
                                                          .spare = turn % 3,
                                                          .upstream = Upstream::each},
                                           turn);
    spec.arrangement = kArrangements[turn / 4];
    add(table, "strides", turn, small_if(turn % 5 == 0), spec);
    spec.in_place = true;
    if (spec.arrangement.first.strides < Strides::broadcast_first)
      add(table, "strides", turn, small_if(turn % 9 == 4), spec);
  }
  // Unless the weight comes first, most of this gradient is below the range of float16.
  add(table, "loss_scaling", 0, Size::small,
      {.frames = {5},
       .labels = {3},
       .classes = 300,
       .dtype = DType::float16,
       .scale = 4,
       .upstream = Upstream::scalar,
       .upstream_scale = 8192,
       .through_tape = true});
}

void add_sizes(Table& table) {
  for (int64_t turn = 0; turn < 280; ++turn) {
    const int64_t classes = 1 + turn / 4;
    add_in_some_form(
        table, "classes", turn, turn % 17 == 0,
        {.frames = {5, 3},
         .labels = {classes > 1 ? 4 : 0, classes > 1 ? 2 : 0},
         .classes = classes,
         .dtype = rotating(kFloatingDTypes, turn),
         .scale = 2,
         .options = {.durations = either_loss(turn / 4 + turn / 2), .blank = turn * 7 % classes}});
  }
  for (int64_t turn = 0; turn < 88; ++turn) {
    const int64_t classes =
        rotating(std::array{127, 128, 131, 255, 256, 301, 512, 515, 1024, 1025, 2051}, turn);
    add_in_some_form(table, "wide_rows", turn, turn % 7 == 0,
                     {.frames = {3, 2},
                      .labels = {2, 4},
                      .classes = classes,
                      .dtype = rotating(kFloatingDTypes, turn),
                      .scale = 3,
                      .options = {.durations = either_loss(turn / 44),
                                  .blank = rotating(std::array{0, -1, 77}, turn),
                                  .from_logits = turn % 5 != 4,
                                  .clamp = turn % 9 == 0 ? std::optional(0.01) : std::nullopt},
                      .upstream = Upstream::each});
  }
  for (int64_t turn = 0; turn < 84; ++turn) {
    const int64_t labels = turn / 2;
    add_in_some_form(table, "positions", turn, turn % 13 == 0,
                     {.frames = {9, 1 + turn % 19},
                      .labels = {labels, labels - labels / 3},
                      .classes = 4,
                      .dtype = some_dtype(turn),
                      .scale = 3,
                      .options = {.durations = either_loss(turn)}});
  }
  const std::vector<Dims> shapes{{3, 259}, {150, 1}, {1, 70}, {70, 65}, {2, 1100}, {3000, 2}, {270, 260}};
  for (int64_t turn = 0; turn < 2 * std::ssize(shapes); ++turn) {
    const Dims& shape = shapes[turn / 2];
    add_in_some_form(table, "lattices", turn, turn < 4,
                     {.frames = {shape[0], 2},
                      .labels = {shape[1], 1},
                      .classes = 3,
                      .dtype = some_dtype(turn),
                      .scale = rotating(std::array{1.0, 30.0, 5.0}, turn),
                      .options = {.durations = either_loss(turn)}});
  }
  for (int64_t turn = 0; turn < 6; ++turn) {
    add(table, "long", turn, Size::large,
        {.frames = {1500},
         .labels = {300},
         .classes = 8,
         .scale = rotating(std::array{0.0, 1.0, 30.0}, turn),
         .options = {.durations = either_loss(turn)}});
  }
  const std::vector<std::pair<Durations, Durations>> empty{
      {{}, {}}, {{0, 0}, {0, 0}}, {{0, 0}, {2, 0}}, {{3, 1}, {0, 0}}};
  for (int64_t turn = 0; turn < 48; ++turn) {
    add_in_some_form(
        table, "empty", turn, true,
        {.frames = empty[turn / 12].first,
         .labels = empty[turn / 12].second,
         .dtype = some_dtype(turn),
         .options = {.durations = either_loss(turn), .reduction = static_cast<Reduction>(turn % 3)},
         .through_tape = true});
  }
  for (int64_t turn = 0; turn < 2; ++turn) {
    TransducerCase spec{.classes = 3,
                        .options = {.durations = either_loss(turn), .reduction = Reduction::mean}};
    for (int64_t b = 0; b < 300; ++b) spec.frames.push_back(1 + b % 3), spec.labels.push_back(b % 4);
    spec.packed = turn == 0;
    spec.targets = TargetForm::concatenated;
    add(table, "many_sequences", turn, Size::medium, spec);
  }
}

/// Sequence 0 may avoid its masks, 1 must cross one for a label, and 2 must cross several and has a whole row
/// masked.
void mask_logits(TransducerSequence& s, int64_t index, double mask) {
  for (int64_t t = 0; t < s.frames; ++t) {
    for (int64_t u = 0; u < s.positions(); ++u) {
      const bool is_masked = index == 0 ? (t + u) % 3 == 1 : index == 1 ? u == 1 : u % 2 == 0;
      if (is_masked && u + 1 < s.positions()) s.logit(t, u, s.labels[u]) = mask;
      if (index == 0 && t % 4 == 1 && u == 2) s.logit(t, u, 0) = mask;
      if (index != 1 && (t + u) % 5 == 2) s.logit(t, u, s.width - 1) = index == 0 ? mask : -kInf;
    }
  }
  if (index == 2 && mask > -kInf) std::fill_n(&s.logit(1, 1, 0), s.width, mask);
}

void add_hard_logits(Table& table) {
  for (int64_t turn = 0; turn < 48; ++turn) {
    const double mask = rotating(std::array{-kInf, -1e9, -1e30}, turn);
    // float16 has no finite mask of these sizes.
    const DType dtype = rotating(std::array{DType::float32, DType::float64,
                                            mask > -kInf ? DType::float32 : DType::float16, DType::bfloat16},
                                 turn / 12);
    add_in_some_form(table, text("masked_by_", mask), turn, turn % 5 == 0,
                     {.frames = {9, 7, turn == 5 ? 3 : 8},
                      .labels = {4, 3, turn == 5 ? 36 : 5},
                      .dtype = dtype,
                      .options = {.durations = either_loss(turn),
                                  .from_logits = turn / 6 % 2 == 0,
                                  .delay_penalty = turn % 7 == 3 ? 0.3 : 0},
                      .edit = [=](TransducerSequence& s, int64_t index) { mask_logits(s, index, mask); }});
  }
  for (int64_t turn = 0; turn < 24; ++turn) {
    const bool from_logits = turn < 16;
    // Sequence 1 is spoilt, far from its likely paths. Of log-weights, only those that an arc takes are read.
    const auto spoil = [=](TransducerSequence& s, int64_t index) {
      if (index != 1) return;
      const int64_t kind = turn / 2 % 4;
      s.logit(0, 0, s.labels[0]) = -300;
      if (kind == 3 && from_logits) std::fill_n(&s.logit(0, 2, 0), s.width, -kInf);
      if (kind < 3 || !from_logits)
        s.logit(0, 2,
                !from_logits ? (kind < 2 ? 0 : s.labels[2])
                : kind == 2  ? s.width - 1
                             : 17) = kind % 2 == 0 ? kNaN : kInf;
    };
    add_in_some_form(table, "not_a_number", turn, turn % 3 == 0,
                     {.frames = {3, 5, 2},
                      .labels = {2, 3, 1},
                      .classes = 21,
                      .dtype = some_dtype(turn),
                      .options = {.durations = either_loss(turn),
                                  .from_logits = from_logits,
                                  .zero_infinity = turn % 5 == 0},
                      .edit = spoil});
  }
  for (int64_t turn = 0; turn < 8; ++turn) {
    // No path can end. What has no gradient keeps none, as when a loss of 0 goes through a square root.
    add_in_some_form(table, "infinite_weight", turn, turn % 3 == 0,
                     {.frames = {4, 0, 3},
                      .labels = {2, 1, 0},
                      .classes = turn < 2 ? 300 : 7,
                      .dtype = rotating(kFloatingDTypes, turn / 2 + 2),
                      .options = {.durations = either_loss(turn), .zero_infinity = true},
                      .upstream = Upstream::each,
                      .upstream_scale = kInf,
                      .through_tape = true,
                      .edit = [](TransducerSequence& s, int64_t) {
                        for (int64_t t = 0; t < s.frames; ++t) s.logit(t, s.positions() - 1, 0) = -kInf;
                      }});
    // A common offset changes no probability, and a sharp row has a loss near 0.
    add_in_some_form(table, "offset", turn, turn % 3 == 0,
                     {.frames = {6, 9},
                      .labels = {3, 0},
                      .dtype = turn < 4 ? DType::float32 : DType::float64,
                      .options = {.durations = either_loss(turn)},
                      .edit = [=](TransducerSequence& s, int64_t index) {
                        for (int64_t t = 0; index == 1 && t < s.frames; ++t) s.logit(t, 0, 0) += 40;
                        for (double& logit : s.logits) logit += turn / 2 % 2 == 0 ? 1e6 : -3e4;
                      }});
  }
}

void add_faults(Table& table) {
  int64_t turn = 0;
  const auto add_fault = [&](const char* name, const Fault& fault) {
    for (const bool packed : {false, true}) {
      // A ragged target's length is on the host, and a bad concatenated one spoils the later sequences too.
      const int forms = fault.where == Fault::target_length ? 1 : fault.where == Fault::none ? 2 : 3;
      add(table, text("bad/", name), turn, Size::small,
          {.frames = {3, fault.where == Fault::none ? 11 : 12, 2},
           .labels = {3, 4, 2},
           .dtype = some_dtype(turn),
           .options = {.durations = either_loss(turn + turn / 2), .zero_infinity = turn % 3 == 0},
           .packed = packed,
           .targets = static_cast<TargetForm>(turn % forms),
           .integers = fault.value <= INT32_MAX && turn % 4 == 1 ? DType::int32 : DType::int64,
           .fault = fault,
           .extra_label = fault.where == Fault::none});
      ++turn;
    }
  };
  for (const auto& [name, fault] : kFaults) add_fault(name, fault);
  add_fault("more_labels_than_rows", {});
}

void add_gradients(Table& table) {
  for (int turn = 0; turn < 4; ++turn) {
    const TransducerOptions options{.durations = turn % 2 == 0 ? Durations{} : Durations{0, 1},
                                    .reduction = static_cast<Reduction>(turn % 3),
                                    .from_logits = turn < 2,
                                    .delay_penalty = 0.2};
    const auto body = [=](Trial& trial) {
      const Tensor targets = upload(integer_array({1}), kCpu);
      const Array logits = trial.random.normal({1, 3, 2, 4}, DType::float64);
      trial.expect_true_gradient(logits, [&](const Tensor& x) {
        return (turn % 2 == 0 ? rnnt_loss : tdt_loss)(x, targets, {}, {}, options, {});
      });
    };
    table.push_back({text("transducer/finite_differences/", turn), small_if(turn < 2), body, true});
  }
}

}  // namespace

void add_transducer_cases(Table& table) {
  add_durations(table);
  add_options(table);
  add_sizes(table);
  add_hard_logits(table);
  add_faults(table);
  add_gradients(table);
}

}  // namespace sternway::table
