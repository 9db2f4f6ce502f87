// softmax, log_softmax, logsumexp and their gradients.
#include <cmath>

#include "checks.h"
#include "table.h"

namespace sternway::table {
namespace {

constexpr int64_t kTraits = 15;

/// A score in a slice with the given trait. One place in each slice is `marked`; `progress` rises from 0
/// to 1.
double score_with_trait(int64_t trait, bool marked, double progress, DType dtype, Random& random) {
  const double plain = 3 * random.normal();
  const bool narrow = dtype == DType::float16;
  switch (trait) {
    case 0:
      return !marked && random.below(2) == 0 ? -kInf : plain;
    case 1:
      return -kInf;
    case 2:
      return marked ? kNaN : plain;
    case 3:
      return marked ? kInf : plain;
    case 4:
      return plain + 200;
    case 5:
      return plain - (narrow ? 16'000 : 8e6);
    case 6:
      return plain * 40;
    case 7:
      return marked || random.below(2) == 0 ? plain : random.below(2) == 0 ? -1e30 : lowest_of(dtype);
    case 8:
      return marked ? plain - 300 : -kInf;
    case 9:
      return marked ? kNaN : -kInf;
    case 10:
      return marked ? kNaN : kInf;
    case 11:
      return plain + 300 * progress;
    case 12:
      return lowest_of(dtype);
    case 13:
      return marked ? -lowest_of(dtype) : plain;
    default:
      return plain;
  }
}

Array make_scores(Random& random, const Dims& shape, DType dtype, const Dims& axes, Scores scores) {
  if (scores == Scores::plain || shape.product() == 0) return random.normal(shape, dtype, 3);
  const Slices slices(shape, axes);
  std::vector<int64_t> marks(slices.count);
  for (int64_t& mark : marks)
    mark = rotating(std::array{int64_t{0}, slices.length - 1, random.below(slices.length)}, random.below(3));
  const int64_t first_trait = random.below(kTraits);
  Array x(shape, dtype);
  for (int64_t i = 0; i < x.size(); ++i) {
    const int64_t slice = slices.slice[i];
    const double progress = static_cast<double>(slices.place[i]) / static_cast<double>(slices.length);
    x.set(i, score_with_trait((first_trait + slice) % kTraits, slices.place[i] == marks[slice], progress,
                              dtype, random));
  }
  return x;
}

Array make_upstream(Random& random, const Dims& shape, DType dtype, bool with_nan) {
  Array grad = random.normal(shape, dtype);
  if (with_nan && grad.size() > 0) grad.set(random.below(grad.size()), kNaN);
  return grad;
}

template <class Forward, class Backward>
void check_normaliser(Trial& trial, const Input& x, const Expected& expected, int axis,
                      const Arrangement& arrangement, Scores scores, const Forward& forward,
                      Backward backward, Expected (*expected_grad)(const Array&, const Array&, int)) {
  const Dims& shape = x.array.shape;
  const DType dtype = x.array.dtype;
  // The forward call has no second input to overwrite.
  const bool on_second = arrangement.out.strides == Strides::on_second_input;
  const auto y =
      trial.run({x}, {{shape, dtype, on_second ? Placement{Strides::on_first_input} : arrangement.out}},
                [&](auto& in, auto& out) { return TensorArray{forward(in[0], out[0])}; });
  trial.expect_close("y", y[0], expected);

  const Input saved(expected.rounded_to(dtype), arrangement.first);
  const Input upstream(make_upstream(trial.random, shape, dtype, scores == Scores::edges),
                       arrangement.others);
  const auto grad = trial.run({saved, upstream}, {{shape, dtype, arrangement.out}}, [&](auto& in, auto& out) {
    return TensorArray{backward(in[0], in[1], axis, out[0])};
  });
  trial.expect_close("x_grad", grad[0], expected_grad(saved.array, upstream.array, axis));
}

enum Operators { kSoftmax = 1, kLogSoftmax = 2, kLogsumexp = 4, kAllThree = 7 };

void add_logsumexp(Table& table, Size size, const Dims& shape, const LogsumexpOptions& options, DType dtype,
                   const Arrangement& arrangement, Scores scores) {
  table.push_back(
      {text("logsumexp/", dtype, shape, "/axes", options.axis, options.keepdim ? "/keepdim/" : "/",
            arrangement.name, scores == Scores::edges ? "/edges" : ""),
       size, [=](Trial& trial) { check_logsumexp(trial, shape, dtype, options, arrangement, scores); }});
}

/// The operators in `small` are run at the small size too.
void add_family(Table& table, int small, const Dims& shape, int axis, DType dtype,
                const Arrangement& arrangement, Scores scores, int operators = kAllThree) {
  const auto size = [&](int op) { return small_if((small & op) != 0, shape.product()); };
  const bool edges = scores == Scores::edges;
  const bool variant = table.size() % 2 == 0;
  const std::string name = text(dtype, shape, "/axis", axis, "/", arrangement.name, edges ? "/edges" : "");
  if ((operators & kSoftmax) != 0) {
    const SoftmaxOptions options{axis, edges && variant};
    table.push_back({text("softmax/", name, options.safe ? "/safe" : ""), size(kSoftmax), [=](Trial& trial) {
                       check_softmax(trial, shape, dtype, options, arrangement, scores);
                     }});
  }
  if ((operators & kLogSoftmax) != 0) {
    table.push_back({"log_softmax/" + name, size(kLogSoftmax), [=](Trial& trial) {
                       check_log_softmax(trial, shape, dtype, axis, arrangement, scores);
                     }});
  }
  if ((operators & kLogsumexp) != 0) {
    add_logsumexp(table, size(kLogsumexp), shape, {{axis}, variant}, dtype, arrangement, scores);
  }
}

int one_operator(int64_t turn) { return 1 << (turn % 3); }

void add_width_sweep(Table& table) {
  int64_t turn = 0;
  for (int64_t width = 1; width <= 70; ++width) {
    for (const DType dtype : kFloatingDTypes) {
      const int small = dtype == rotating(kFloatingDTypes, width) ? one_operator(width) : 0;
      add_family(table, small, {19 + width % 17, width}, -1, dtype, contiguous_arrangement(turn++),
                 Scores::edges);
    }
    add_family(table, 0, {1 + width % 3, width}, -1, rotating(kFloatingDTypes, width / 2),
               contiguous_arrangement(width), Scores::plain);
  }
  for (int64_t power = 128; power <= 32768; power *= 2) {
    for (const int64_t width : {power - 1, power, power + 1, power + 8}) {
      for (const DType dtype : kFloatingDTypes) {
        const bool chosen = dtype == rotating(kFloatingDTypes, turn / 4 + turn / 16);
        const int64_t rows = power <= 512 ? 5 : power <= 4096 ? 2 : 1;
        const Arrangement arrangement = contiguous_arrangement(width == power ? 0 : turn);
        add_family(table, chosen ? one_operator(turn / 4) : 0, {rows, width}, -1, dtype, arrangement,
                   Scores::plain, chosen || power <= 1024 ? kAllThree : one_operator(turn));
        ++turn;
      }
    }
    const int64_t width = power + 8 * (turn / 16 % 2) - turn / 16 % 3;
    add_family(table, one_operator(turn / 16), {kTraits, width}, -1, rotating(kFloatingDTypes, turn / 16),
               kArrangements[0], Scores::edges, power <= 8192 ? kAllThree : one_operator(turn / 16));
  }
  for (const DType dtype : kFloatingDTypes) {
    add_family(table, 0, {1, 70001}, -1, dtype, contiguous_arrangement(turn++), Scores::plain);
    add_family(table, one_operator(turn), {3, 601}, -1, dtype, kArrangements[0], Scores::plain);
  }
}

void add_inner_axes(Table& table) {
  int64_t turn = 0;
  for (const int64_t inner : {1, 2, 3, 8, 33, 256}) {
    for (const int64_t length : {1, 2, 5, 31, 70, 300, 2500}) {
      if (inner * length > 100'000) continue;
      const int64_t outer = std::clamp<int64_t>(3000 / (inner * length), 1, 17);
      add_family(table, one_operator(turn), {outer, length, inner}, 1, rotating(kFloatingDTypes, turn),
                 contiguous_arrangement(turn), Scores::edges);
      add_family(table, 0, {outer, length, inner}, -2, rotating(kFloatingDTypes, turn + 1),
                 contiguous_arrangement(turn + 2), Scores::plain);
      ++turn;
    }
  }
}

void add_strides(Table& table) {
  int64_t turn = 0;
  for (const Arrangement& arrangement : kArrangements) {
    for (const int axis : {0, 1, 2}) {
      add_family(table, one_operator(turn + turn / 3), {5, 7, 37}, axis, rotating(kFloatingDTypes, turn),
                 arrangement, Scores::plain);
      add_family(table, 0, {3, 18, 4}, axis, rotating(kFloatingDTypes, turn + 2), arrangement, Scores::edges);
      ++turn;
    }
    add_family(table, 0, {3, 1100}, -1, rotating(kFloatingDTypes, turn), arrangement, Scores::plain);
  }
  for (const Strides target : {Strides::on_first_input, Strides::on_second_input}) {
    for (const Strides strides : {Strides::contiguous, Strides::sliced, Strides::transposed}) {
      static constexpr std::array kNames{"in_place", "in_place_sliced", "", "in_place_transposed"};
      static constexpr std::array kGradNames{"on_grad", "on_grad_sliced", "", "on_grad_transposed"};
      const auto& names = target == Strides::on_first_input ? kNames : kGradNames;
      const Arrangement arrangement{names[static_cast<int>(strides)], {strides, 1}, {strides}, {target}};
      for (const Dims& shape : {Dims{37, 5}, Dims{21, 29}, Dims{3, 1027}, Dims{1, 17001}, Dims{2, 21, 35}}) {
        add_family(table, strides == Strides::contiguous ? 1 << (turn % 2) : 0, shape, 1,
                   rotating(kFloatingDTypes, turn / 2), arrangement, Scores::plain, kSoftmax | kLogSoftmax);
        ++turn;
      }
    }
  }
}

void add_ranks(Table& table) {
  int64_t turn = 0;
  for (const DType dtype : kFloatingDTypes) {
    const int small = dtype == DType::float32 ? kAllThree : 0;
    add_family(table, small, {}, -1, dtype, contiguous_arrangement(turn++), Scores::plain);
    add_family(table, 0, {}, 0, dtype, contiguous_arrangement(turn++), Scores::edges);
    for (const Dims& shape : {Dims{0}, Dims{2, 0}, Dims{0, 3}, Dims{2, 0, 3}}) {
      add_family(table, small, shape, std::min(shape.size() - 1, 1), dtype, contiguous_arrangement(turn++),
                 Scores::plain);
    }
  }
  const Dims rank8{2, 3, 1, 2, 3, 2, 2, 3};
  for (int axis = -8; axis < 0; ++axis, ++turn) {
    add_family(table, one_operator(turn), rank8, axis, rotating(kFloatingDTypes, turn),
               rotating(kArrangements, turn), Scores::plain);
  }
  for (int set = 0; set < 16; ++set) {
    Dims axes;
    for (int axis = 3; axis >= 0; --axis) {
      if ((set >> axis) % 2 == 1) axes.push_back((set + axis) % 3 == 0 ? axis - 4 : axis);
    }
    for (const Dims& shape : {Dims{3, 5, 4, 19}, Dims{17, 2, 33, 3}, Dims{3, 0, 2, 1}}) {
      for (const Scores scores : {Scores::plain, Scores::edges}) {
        add_logsumexp(table, small_if(turn % 5 == 0), shape, {axes, turn % 3 == 0},
                      rotating(kFloatingDTypes, turn / 2),
                      scores == Scores::plain ? rotating(kArrangements, turn) : kArrangements[0], scores);
        ++turn;
      }
    }
  }
  for (const Dims& axes : {Dims{0, 2, 4, 6}, Dims{1, 3, 5, 7}, Dims{-1, 0}, Dims{}}) {
    add_logsumexp(table, Size::small, {2, 3, 2, 2, 3, 2, 2, 3}, {axes}, DType::float32,
                  rotating(kArrangements, turn++), Scores::plain);
  }
}

/// Enough work for several threads, divided by rows, by columns, and within one slice.
void add_threaded(Table& table) {
  int64_t turn = 0;
  for (const auto& [shape, axis] : std::vector<std::pair<Dims, int>>{{{5003, 29}, 1},
                                                                     {{40001, 3}, 1},
                                                                     {{150, 1024}, 1},
                                                                     {{5, 120, 256}, 1},
                                                                     {{50, 3001}, 0},
                                                                     {{50001, 3}, 0}}) {
    add_family(table, 0, shape, axis, rotating(kFloatingDTypes, turn + 2), contiguous_arrangement(turn),
               Scores::edges);
    ++turn;
  }
  add_family(table, 0, {300'001}, 0, DType::float32, kArrangements[0], Scores::plain);
  add_logsumexp(table, Size::medium, {301, 7, 99}, {{0, 2}}, DType::float32, kArrangements[0], Scores::plain);
  add_logsumexp(table, Size::medium, {301, 7, 99}, {}, DType::bfloat16, kArrangements[7], Scores::plain);
  const std::size_t first_large = table.size();
  add_family(table, 0, {kTraits, 70001}, 1, DType::float32, kArrangements[3], Scores::edges);
  add_family(table, 0, {131072, 29}, 1, DType::float32, kArrangements[0], Scores::edges);
  add_family(table, 0, {2048, 1024}, 1, DType::float16, kArrangements[0], Scores::edges);
  add_family(table, 0, {32, 256, 256}, 1, DType::bfloat16, kArrangements[0], Scores::edges);
  for (std::size_t i = first_large; i < table.size(); ++i) table[i].size = Size::large;
}

/// log(0) and sqrt(0) send an infinite gradient back to masked elements, where it must act as 0 would.
void check_infinite_upstream(Trial& trial, const Dims& shape, int axis, DType dtype) {
  const Slices slices(shape, {axis});
  Array x = trial.random.normal(shape, dtype);
  Array finite = trial.random.normal(shape, dtype);
  Array infinite = finite;
  for (int64_t i = 0; i < x.size(); ++i) {
    if (slices.slice[i] % 3 != 1 && slices.place[i] % 4 != 2) continue;
    x.set(i, -kInf);
    finite.set(i, 0);
    infinite.set(i, i % 2 == 0 ? kInf : -kInf);
  }
  const Array y = reference::softmax(x, {axis}, true).rounded_to(dtype);
  const auto of_softmax = trial.run({y, infinite}, {{shape, dtype}}, [&](auto& in, auto&) {
    return TensorArray{softmax_grad(in[0], in[1], axis)};
  });
  trial.expect_close("softmax_grad", of_softmax[0], reference::softmax_grad(y, finite, axis));

  const Array sums = reference::logsumexp(x, {{axis}}).rounded_to(dtype);
  infinite = finite = trial.random.normal(sums.shape, dtype);
  for (int64_t slice = 1; slice < slices.count; slice += 3)
    infinite.set(slice, slice % 2 == 0 ? kInf : -kInf);
  const auto of_sums = trial.run({x, sums, infinite}, {{shape, dtype}}, [&](auto& in, auto&) {
    return TensorArray{logsumexp_grad(in[0], in[1], in[2], {{axis}})};
  });
  trial.expect_close("logsumexp_grad", of_sums[0], reference::logsumexp_grad(x, finite, {axis}));
}

/// Results at both ends of the range in which they are reused, scores far below them, and upstream gradients
/// of one extreme size.
void check_logsumexp_grad_range(Trial& trial, const Dims& shape, int axis, double upstream_size) {
  const Slices slices(shape, {axis});
  Array x = trial.random.normal(shape, DType::float32);
  for (int64_t i = 0; i < x.size(); ++i) {
    const double result = slices.slice[i] % 2 == 0 ? 15.5 : -15.5;
    x.set(i, slices.place[i] == 0 ? result : result - 5 - static_cast<double>(slices.place[i] % 81));
  }
  const Array y = reference::logsumexp(x, {{axis}}).rounded_to(DType::float32);
  const Array upstream = trial.random.normal(y.shape, DType::float32, upstream_size);
  const auto grad = trial.run({x, y, upstream}, {{shape, DType::float32}}, [&](auto& in, auto&) {
    return TensorArray{logsumexp_grad(in[0], in[1], in[2], {{axis}})};
  });
  trial.expect_close("x_grad", grad[0], reference::logsumexp_grad(x, upstream, {axis}));
}

void add_gradients(Table& table) {
  for (const double size : {1e-30, 1e-16, 1.0, 1e36}) {
    for (const int axis : {0, 1}) {
      table.push_back({text("logsumexp/range/axis", axis, "/upstream", size), Size::small, [=](Trial& trial) {
                         check_logsumexp_grad_range(trial, {83, 91}, axis, size);
                       }});
    }
  }
  int64_t turn = 0;
  for (const Dims& shape : {Dims{5, 3}, Dims{37, 29}, Dims{4, 700}, Dims{3, 70'000}}) {
    for (const int axis : {0, 1}) {
      const DType dtype = rotating(std::array{DType::float32, DType::float64, DType::float16}, turn++);
      table.push_back({text("softmax/infinite_upstream/", dtype, shape, "/axis", axis),
                       small_if(true, shape.product()),
                       [=](Trial& trial) { check_infinite_upstream(trial, shape, axis, dtype); }});
    }
  }
  const auto add = [&](const char* name, const std::function<Tensor(const Tensor&)>& function) {
    table.push_back({text(name, "/finite_differences"), Size::small, [=](Trial& trial) {
                       trial.expect_true_gradient(trial.random.normal({2, 3, 2}, DType::float64), function);
                     }});
  };
  add("softmax", [](const Tensor& x) { return softmax(x, {.axis = 1}); });
  add("log_softmax", [](const Tensor& x) { return log_softmax(x); });
  add("logsumexp", [](const Tensor& x) { return logsumexp(x, {{0, 2}}); });
  add("logsumexp/keepdim", [](const Tensor& x) { return logsumexp(x, {{1}, true}); });
  for (const DType dtype : {DType::int32, DType::int64}) {
    table.push_back({text("logsumexp/", dtype), Size::small, [=](Trial& trial) {
                       const Array x = trial.random.normal({5, 9}, dtype, 20);
                       const auto y = trial.run({x}, {{{5}, DType::float32}}, [](auto& in, auto&) {
                         return TensorArray{logsumexp(in[0], {{1}})};
                       });
                       trial.expect_close("y", y[0], reference::logsumexp(x, {{1}}));
                     }});
  }
}

}  // namespace

void check_softmax(Trial& trial, const Dims& shape, DType dtype, const SoftmaxOptions& options,
                   const Arrangement& arrangement, Scores scores) {
  const Input x(make_scores(trial.random, shape, dtype, {options.axis}, scores), arrangement.first);
  check_normaliser(
      trial, x, reference::softmax(x.array, {options.axis}, options.safe), options.axis, arrangement, scores,
      [&](const Tensor& in, const Tensor& out) { return softmax(in, options, out); }, softmax_grad,
      reference::softmax_grad);
}

void check_log_softmax(Trial& trial, const Dims& shape, DType dtype, int axis, const Arrangement& arrangement,
                       Scores scores) {
  const Input x(make_scores(trial.random, shape, dtype, {axis}, scores), arrangement.first);
  check_normaliser(
      trial, x, reference::log_softmax(x.array, axis), axis, arrangement, scores,
      [&](const Tensor& in, const Tensor& out) { return log_softmax(in, axis, out); }, log_softmax_grad,
      reference::log_softmax_grad);
}

void check_logsumexp(Trial& trial, const Dims& shape, DType dtype, const LogsumexpOptions& options,
                     const Arrangement& arrangement, Scores scores) {
  const Input x(make_scores(trial.random, shape, dtype, options.axis, scores), arrangement.first);
  const Expected expected = reference::logsumexp(x.array, options);
  const auto y = trial.run({x}, {{expected.shape, dtype, arrangement.out}}, [&](auto& in, auto& out) {
    return TensorArray{logsumexp(in[0], options, out[0])};
  });
  trial.expect_close("y", y[0], expected);

  const Input upstream(make_upstream(trial.random, expected.shape, dtype, scores == Scores::edges),
                       arrangement.others);
  const auto grad = trial.run(
      {x, y[0], upstream}, {{shape, dtype, arrangement.out}},
      [&](auto& in, auto& out) { return TensorArray{logsumexp_grad(in[0], in[1], in[2], options, out[0])}; });
  trial.expect_close("x_grad", grad[0], reference::logsumexp_grad(x.array, upstream.array, options.axis));
}

void add_softmax_cases(Table& table) {
  add_width_sweep(table);
  add_inner_axes(table);
  add_strides(table);
  add_ranks(table);
  add_threaded(table);
  add_gradients(table);
}

}  // namespace sternway::table
