// concat, concat_grad and split.
#include <numeric>

#include "checks.h"
#include "table.h"

namespace sternway::table {
namespace {

/// `count` extents that repeat `pattern`.
void add(Table& table, bool small, const Dims& shape, int axis, int64_t count, const Dims& pattern,
         DType dtype, const Arrangement& arrangement) {
  std::vector<int64_t> extents(count);
  for (int64_t i = 0; i < count; ++i) extents[i] = pattern[static_cast<int>(i % pattern.size())];
  const int64_t elements = shape.product() * std::accumulate(extents.begin(), extents.end(), int64_t{0});
  table.push_back(
      {text("concat/", dtype, shape, "/axis", axis, "/", count, "_of", pattern, "/", arrangement.name),
       small_if(small, elements),
       [=](Trial& trial) { check_concat(trial, shape, dtype, axis, extents, arrangement); }});
}

void check_axis_tensor(Trial& trial) {
  const Array whole = trial.random.any_bits({3, 5}, DType::int16);
  for (const bool on_host : {false, true}) {
    const auto joined_again =
        trial.run({reference::gather(whole, reference::section(whole.shape, 1, 0, 2)),
                   reference::gather(whole, reference::section(whole.shape, 1, 2, 3)),
                   {integer_array({-1}, on_host ? DType::int64 : DType::int32), {}, on_host}},
                  {{whole.shape, whole.dtype}}, [](auto& in, auto&) {
                    return TensorArray{concat({in[0], in[1]}, in[2])};
                  });
    trial.expect_same("whole", joined_again[0], whole);
  }
}

}  // namespace

void check_concat(Trial& trial, Dims shape, DType dtype, int axis, const std::vector<int64_t>& extents,
                  const Arrangement& arrangement) {
  shape[axis < 0 ? axis + shape.size() : axis] = std::accumulate(extents.begin(), extents.end(), int64_t{0});
  const Input whole(trial.random.any_bits(shape, dtype), arrangement.first);
  Array joined_pieces(shape, dtype);
  std::vector<Input> pieces;
  std::vector<Output> cuts;
  std::vector<Array> expected_cuts;
  for (int64_t start = 0; const int64_t extent : extents) {
    const auto map = reference::section(shape, axis, start, extent);
    start += extent;
    pieces.emplace_back(trial.random.any_bits(map.shape, dtype),
                        pieces.size() % 2 == 0 ? arrangement.first : arrangement.others);
    for (std::size_t i = 0; i < map.sources.size(); ++i)
      joined_pieces.bits[map.sources[i]] = pieces.back().array.bits[i];
    cuts.push_back({map.shape, dtype, arrangement.out});
    expected_cuts.push_back(reference::gather(whole.array, map));
  }

  const auto joined_whole = trial.run(pieces, {{shape, dtype, arrangement.out}}, [&](auto& in, auto& out) {
    return TensorArray{concat(in, axis, out[0])};
  });
  trial.expect_same("concat", joined_whole[0], joined_pieces);

  const bool equal = std::count(extents.begin(), extents.end(), extents[0]) == std::ssize(extents);
  std::vector<int64_t> sections = extents;
  sections[trial.random.below(std::ssize(sections))] = -1;
  const auto parts = trial.run({whole}, cuts, [&](auto& in, auto& out) {
    return equal ? split(in[0], std::ssize(extents), axis, out) : split(in[0], sections, axis, out);
  });
  for (std::size_t i = 0; i < parts.size() && trial.failures.empty(); ++i) {
    trial.expect_same(text("split piece ", i, " "), parts[i], expected_cuts[i]);
  }

  TensorArray models;
  std::vector<bool> needed;
  std::vector<Output> grads;
  for (const Output& cut : cuts) {
    models.push_back(Tensor::empty(cut.shape, dtype, kMeta));
    needed.push_back(trial.random.below(3) != 0);
    if (needed.back()) grads.push_back({cut.shape, dtype});
  }
  const auto got = trial.run({whole}, grads, [&](auto& in, auto&) {
    TensorArray all = concat_grad(models, in[0], axis, needed);
    for (std::size_t i = 0; i < all.size(); ++i)
      trial.expect(all[i].defined() == needed[i], "`needed` was not obeyed");
    std::erase_if(all, [](const Tensor& grad) { return !grad.defined(); });
    return all;
  });
  for (std::size_t i = 0, next = 0; i < needed.size() && trial.failures.empty(); ++i) {
    if (needed[i]) trial.expect_same(text("gradient ", i, " "), got[next++], expected_cuts[i]);
  }
}

void add_concat_cases(Table& table) {
  constexpr std::array kWidths{DType::int8, DType::float16, DType::float32, DType::int64};
  int64_t turn = 0;
  for (const int64_t count : {1, 2, 3, 4, 7, 16, 33, 64, 65, 129, 300}) {
    for (const Dims& pattern : {Dims{1}, Dims{3}, Dims{4}, Dims{0, 2, 5, 0, 1}, Dims{16}, Dims{70, 1, 33}}) {
      add(table, turn % 5 < 2, {count < 64 ? 37 : 9, 1}, -1, count, pattern,
          rotating(kWidths, turn + turn / 12), contiguous_arrangement(turn / 2));
      add(table, false, {2, 1, 3}, 1, count, pattern, rotating(kAllDTypes, turn),
          rotating(kArrangements, turn));
      ++turn;
    }
  }
  for (int64_t width = 1; width <= 70; ++width) {
    for (const DType dtype : kWidths)
      add(table, false, {11, 1}, 1, 3, {width}, dtype, contiguous_arrangement(turn++));
  }
  for (const DType dtype : kAllDTypes) {
    add(table, true, {1, 5}, 0, 4, {3, 0, 210, 1}, dtype, contiguous_arrangement(turn++));
    add(table, true, {5, 1}, 1, 3, {256, 1024, 16}, dtype, contiguous_arrangement(turn++));
  }
  for (const Arrangement& arrangement : kArrangements) {
    for (const int axis : {0, 1, 2}) {
      Dims shape{4, 5, 19};
      shape[axis] = 1;
      add(table, turn / 3 % 3 == axis, shape, axis, 3, {2, 17, 1}, rotating(kWidths, turn), arrangement);
      ++turn;
    }
  }
  add(table, true, {1}, 0, 3, {5, 1, 4099}, DType::float32, kArrangements[3]);
  add(table, true, {1, 2}, 0, 3, {0}, DType::float32, kArrangements[0]);
  add(table, true, {0, 1}, 1, 2, {2, 3}, DType::float32, kArrangements[1]);
  add(table, true, {2, 1, 2, 3, 1, 2, 2, 3}, -4, 2, {2, 3}, DType::int16, kArrangements[10]);
  add(table, false, {300, 1}, 1, 4, {256}, DType::float32, kArrangements[0]);
  add(table, true, {300, 1}, 1, 2, {67, 70}, DType::float32, kArrangements[0]);
  add(table, false, {700, 1}, 1, 3, {333, 135}, DType::bfloat16, kArrangements[1]);
  add(table, false, {1501, 1}, 1, 64, {3}, DType::float32, kArrangements[0]);
  // Many rows of narrow pieces, in short and in long rows.
  add(table, true, {601, 1}, 1, 11, {3}, DType::float32, kArrangements[1]);
  for (const int64_t count : {2, 5, 40, 301}) {
    for (const Dims& pattern : {Dims{3}, Dims{1, 0, 7, 2, 21}, Dims{5, 11}}) {
      add(table, false, {count == 5 ? 9001 : 20'000 / count + 7, 1}, 1, count, pattern,
          rotating(kWidths, turn), contiguous_arrangement(turn));
      ++turn;
    }
  }
  add(table, false, {1}, 0, 3, {200'001, 3, 70'000}, DType::float64, kArrangements[2]);

  table.push_back({"concat/axis_in_a_tensor", Size::small, check_axis_tensor});
  table.push_back({"concat/finite_differences", Size::small, [](Trial& trial) {
                     trial.expect_true_gradient(trial.random.normal({2, 6}, DType::float64),
                                                [](const Tensor& x) {
                                                  // One piece is used twice and one never.
                                                  const TensorArray pieces = split(x, {1, -1, 2}, 1);
                                                  return concat({pieces[2], pieces[0], x, pieces[2]}, 1);
                                                });
                   }});
}

}  // namespace sternway::table
