// frame, frame_grad and overlap_add.
#include "checks.h"
#include "table.h"

namespace sternway::table {
namespace {

constexpr std::array<FrameOptions, 3> kLayouts{
    {{.axis = -1}, {.axis = -1, .frames_first = true}, {.axis = 0}}};

struct Cut {
  int64_t samples;
  int64_t length;
  int64_t hop;
  std::array<int64_t, 2> pad{};
};

void add(Table& table, bool small, const Dims& others, const Cut& cut, FrameOptions options, DType dtype,
         const Arrangement& arrangement) {
  options.pad = cut.pad;
  Dims signal;
  const int axis = (options.axis + others.size() + 1) % (others.size() + 1);
  for (int i = 0; i <= others.size(); ++i)
    signal.push_back(i == axis ? cut.samples : others[i < axis ? i : i - 1]);
  table.push_back(
      {text("frame/", dtype, signal, "/length", cut.length, "/hop", cut.hop, "/pad", Dims(cut.pad), "/axis",
            options.axis, options.frames_first ? "/frames_first/" : "/", arrangement.name),
       small_if(small, signal.product() * std::max<int64_t>(cut.length / cut.hop, 1)),
       [=](Trial& trial) { check_frame(trial, signal, dtype, cut.length, cut.hop, options, arrangement); }});
}

/// Sums may give a zero of either sign.
void expect_sums(Trial& trial, std::string_view what, Array got, const Array& expected) {
  if (is_complex(got.dtype)) {
    for (const int part : {0, 1}) expect_sums(trial, what, part_of(got, part), part_of(expected, part));
    return;
  }
  for (int64_t i = 0; i < std::min(got.size(), expected.size()); ++i) {
    if (got.bits[i] != expected.bits[i] && got[i] == 0 && expected[i] == 0) got.bits[i] = expected.bits[i];
  }
  trial.expect_same(what, got, expected, true);
}

}  // namespace

void check_frame(Trial& trial, const Dims& signal, DType dtype, int64_t length, int64_t hop,
                 const FrameOptions& options, const Arrangement& arrangement) {
  const Input x(trial.random.any_bits(signal, dtype), arrangement.first);
  const auto map = reference::framing(signal, length, hop, options);
  const auto framed = trial.run({x}, {{map.shape, dtype, arrangement.out}}, [&](auto& in, auto& out) {
    return TensorArray{frame(in[0], length, hop, options, out[0])};
  });
  trial.expect_same("frames", framed[0], reference::gather(x.array, map));
  if (dtype == DType::boolean) return;

  Array terms = trial.random.summable(map.shape, dtype);
  if (is_differentiable(dtype) && terms.size() > 100) {
    for (const double special : {kNaN, kInf}) terms.set(trial.random.below(terms.size()), special);
  }
  const Input parts(std::move(terms), arrangement.first);
  // With the frames on the last axis, a sample meets its later frames first in memory.
  const bool backwards = options.axis == -1 && !options.frames_first;
  if (is_differentiable(dtype)) {
    const auto grad = trial.run({parts}, {{signal, dtype, arrangement.out}}, [&](auto& in, auto& out) {
      return TensorArray{
          frame_grad(Tensor::empty(signal, dtype, kMeta), in[0], length, hop, options, out[0])};
    });
    expect_sums(trial, "frame_grad", grad[0], reference::scatter_add(parts.array, map, signal, backwards));
  }

  const int axis = (options.axis + signal.size()) % signal.size();
  Dims covered = signal;
  covered[axis] = (map.shape[backwards ? axis + 1 : axis] - 1) * hop + length;
  const auto sum = trial.run({parts}, {{covered, dtype, arrangement.out}}, [&](auto& in, auto& out) {
    return TensorArray{overlap_add(in[0], hop, {options.axis, options.frames_first}, out[0])};
  });
  const auto unpadded = reference::framing(covered, length, hop, {options.axis, {}, options.frames_first});
  expect_sums(trial, "overlap_add", sum[0],
              reference::scatter_add(parts.array, unpadded, covered, backwards));
}

void add_frame_cases(Table& table) {
  const std::vector<Cut> cuts{{1, 1, 1},
                              {9, 2, 3},
                              {7, 4, 3},
                              {8, 8, 1},
                              {8, 8, INT64_MAX},
                              {50, 1, 1},
                              {50, 1, 7},
                              {97, 3, 2, {1, 1}},
                              {97, 5, 1, {2, 2}},
                              {97, 5, 2, {0, 7}},
                              {3, 8, 2, {9, 11}},
                              {0, 3, 2, {2, 5}},
                              {200, 16, 16},
                              {331, 17, 40},
                              {331, 33, 8, {40, 0}},
                              {300, 64, 1},
                              {1300, 32, 16},
                              {2500, 200, 80, {100, 100}},
                              {3000, 400, 160},
                              {6000, 400, 160, {200, 200}},
                              {5000, 2049, 700},
                              {9000, 40, 16, {3, 50}},
                              {10'000, 7, 19},
                              {19'000, 18, 17},
                              {19'500, 141, 70}};
  int64_t turn = 0;
  for (const Cut& cut : cuts) {
    for (const FrameOptions& layout : kLayouts) {
      for (const Dims& others : {Dims{}, Dims{3}, Dims{2, 4}}) {
        if (cut.samples * others.product() > 20'000) continue;
        add(table, others.size() == turn / 3 % 2, others, cut, layout, rotating(kFloatingDTypes, turn),
            contiguous_arrangement(turn));
        add(table, false, others, cut, layout, rotating(kAllDTypes, turn), rotating(kArrangements, turn));
        ++turn;
      }
    }
  }
  for (const FrameOptions& layout : kLayouts) {
    for (const DType dtype : kAllDTypes) {
      add(table, true, {2}, {700, 37, 9, {3, 4}}, layout, dtype, contiguous_arrangement(turn++));
    }
    for (const Arrangement& arrangement : kArrangements) {
      add(table, turn % 3 == 0, {3, 2}, {90, 20, 6, {1, 0}}, layout, rotating(kFloatingDTypes, turn),
          arrangement);
      ++turn;
    }
    for (int64_t length = 1; length <= 70; ++length, ++turn) {
      add(table, false, {2}, {150 + 3 * length, length, 1 + length * 7 % 23}, layout,
          rotating(kFloatingDTypes, turn), contiguous_arrangement(turn));
    }
    add(table, true, {0}, {9, 4, 2}, layout, DType::float32, kArrangements[0]);
    add(table, true, {2, 1, 2, 3, 1, 2}, {11, 4, 3}, layout, DType::float32, kArrangements[10]);
    add(table, false, {4}, {24'000, 400, 160}, layout, DType::float32, kArrangements[0]);
    add(table, false, {}, {90'001, 400, 160, {200, 200}}, layout, DType::bfloat16, kArrangements[2]);

    table.push_back(
        {text("frame/finite_differences/axis", layout.axis, layout.frames_first ? "/frames_first" : ""),
         Size::small, [=](Trial& trial) {
           const Array x = trial.random.normal({3, 4}, DType::float64);
           trial.expect_true_gradient(x, [&](const Tensor& in) {
             return frame(in, 3, 2, {layout.axis, {1, 2}, layout.frames_first});
           });
           trial.expect_true_gradient(x, [&](const Tensor& in) {
             return overlap_add(in, 2, {layout.axis, layout.frames_first});
           });
         }});
  }
  for (const Cut& cut : cuts) {
    if (cut.samples > 3000) continue;
    for (const int axis : {1, -2, 2, -3}) {
      add(table, turn % 5 == 0, {3, 2 + turn % 4}, cut, {.axis = axis}, rotating(kAllDTypes, turn),
          rotating(kArrangements, turn));
      ++turn;
    }
  }
  // Long enough for tiles and streaming, in the widest and the narrowest elements.
  for (const DType dtype : {DType::complex64, DType::complex128, DType::float8_e4m3fn}) {
    for (const FrameOptions& layout : kLayouts)
      add(table, true, {}, {5000, 70, 19, {9, 0}}, layout, dtype, kArrangements[2]);
    add(table, false, {2}, {30'000, 64, 24}, kLayouts[0], dtype, kArrangements[0]);
  }
  // Frames of feature vectors, as a convolution over time cuts them.
  for (const int64_t inner : {2, 8, 24, 33, 128, 256}) {
    add(table, true, {inner}, {21, 5, 2, {2, 2}}, kLayouts[2], rotating(kFloatingDTypes, turn++),
        kArrangements[0]);
    add(table, false, {8, inner}, {41, 3, 1, {1, 1}}, kLayouts[2], DType::float32,
        contiguous_arrangement(turn));
  }
}

}  // namespace sternway::table
