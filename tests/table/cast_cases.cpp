#include <cmath>
#include <numeric>

#include "checks.h"
#include "table.h"

namespace sternway::table {
namespace {

/// A value at which some cast changes its mind: a limit of a dtype, or a tie between two of its elements.
double hard_value(Random& random, DType to) {
  static constexpr std::array kLimits{
      0.0,        0.5,     1.0,     1.75,    127.0,    128.0,          255.0,    256.0,    32767.0,
      32768.0,    65504.0, 65520.0, 0x1p31,  0x1p32,   0x1p51,         0x1p52,   0x1p53,   0x1p63,
      0x1p64,     0x1p-14, 0x1p-24, 0x1p-25, 0x1p-126, 0x1p-133,       0x1p-134, 0x1p-149, 0x1p-150,
      0x1.ffp127, 448.0,   464.0,   57344.0, 61440.0,  0x1.ffffffp127, kInf,     kNaN};
  const int64_t kind = random.below(3);
  if (kind == 0) return rotating(kLimits, random.below(1000));
  if (kind == 1 || !is_differentiable(to))
    return std::ldexp(random.normal(), static_cast<int>(random.below(66)));
  // A neighbour of a tie rounds wrongly if it is first rounded to a dtype in between.
  const uint64_t below = random.below(2) == 0
                             ? truncated(random.next(), to)
                             : encode(std::ldexp(random.normal(), static_cast<int>(random.below(64))), to);
  return decode(below, to) / 2 + decode(truncated(below + 1, to), to) / 2;
}

Array hard_values(Random& random, const Dims& shape, DType from, DType to) {
  if (is_complex(to)) return hard_values(random, shape, from, part_type(to));
  if (is_complex(from)) {
    const Array real = hard_values(random, shape, part_type(from), to);
    return complex_of(real, hard_values(random, shape, real.dtype, to));
  }
  Array x = random.any_bits(shape, from);
  if (from == DType::boolean) return x;
  for (Bits& bits : x.bits) {
    if (random.below(5) == 0) continue;
    const double value = hard_value(random, to);
    bits = truncated(encode(random.below(2) == 0 ? value : -value, from) + random.below(3) - 1, from);
  }
  return x;
}

void check_values(Trial& trial, const Array& values, DType to, const Arrangement& arrangement) {
  const Input x(values, arrangement.first);
  const auto y = trial.run({x}, {{values.shape, to, arrangement.out}},
                           [&](auto& in, auto& out) { return TensorArray{cast(in[0], to, out[0])}; });
  trial.expect_same("y", y[0], reference::cast(x.array, to), true);
}

void add(Table& table, bool small, const Dims& shape, DType from, DType to, const Arrangement& arrangement) {
  table.push_back({text("cast/", from, "_to_", to, shape, "/", arrangement.name),
                   small_if(small, shape.product()),
                   [=](Trial& trial) { check_cast(trial, shape, from, to, arrangement); }});
}

void add_every_value(Table& table, DType from, DType to) {
  table.push_back({text("cast/", from, "_to_", to, "/every_value"), Size::medium, [=](Trial& trial) {
                     Array x({int64_t{1} << (8 * size_of(from))}, from);
                     std::iota(x.bits.begin(), x.bits.end(), 0);
                     check_values(trial, x, to, kArrangements[0]);
                   }});
}

/// Every tie between neighbours of a half or float8 type, and the source's values on both sides of it.
void add_every_tie(Table& table, DType from, DType to) {
  table.push_back({text("cast/", from, "_to_", to, "/every_tie"), Size::medium, [=](Trial& trial) {
                     Array x({int64_t{1} << (8 * size_of(to)), 3}, from);
                     for (int64_t i = 0; i < x.size(); ++i) {
                       const double tie = (decode(i / 3, to) + decode(truncated(i / 3 + 1, to), to)) / 2;
                       x.bits[i] = truncated(encode(tie, from) + i % 3 - 1, from);
                     }
                     check_values(trial, x, to, kArrangements[0]);
                   }});
}

void check_gradient(Trial& trial, DType from, DType to) {
  const Array upstream = trial.random.normal({3, 11}, to);
  const auto grad =
      trial.run({trial.random.normal({3, 11}, from), upstream}, {{{3, 11}, from}}, [&](auto& in, auto&) {
        cast(in[0].set_requires_grad(), to).backward(in[1]);
        return TensorArray{in[0].grad()};
      });
  trial.expect_same("x_grad", grad[0], reference::cast(upstream, from));
}

}  // namespace

void check_cast(Trial& trial, const Dims& shape, DType from, DType to, const Arrangement& arrangement) {
  check_values(trial, hard_values(trial.random, shape, from, to), to, arrangement);
}

void add_cast_cases(Table& table) {
  const Arrangement in_place{"in_place", {Strides::contiguous, 1}, {}, {Strides::on_first_input}};
  const Arrangement in_place_sliced{"in_place_sliced", {Strides::sliced}, {}, {Strides::on_first_input}};
  int64_t turn = 0;
  for (const DType from : kAllDTypes) {
    for (const DType to : kAllDTypes) {
      add(table, true, {1500 + turn}, from, to, contiguous_arrangement(turn + turn / 10));
      add(table, false, {4099}, from, to, kArrangements[0]);
      add(table, turn % 6 == 0, {3, 5, 37}, from, to, rotating(kArrangements, turn));
      add(table, false, {1 + turn % 70}, from, to, kArrangements[3]);
      if (size_of(from) == size_of(to)) {
        add(table, turn % 3 == 0, {1003}, from, to, in_place);
        add(table, false, {7, 21}, from, to, in_place_sliced);
      }
      if (size_of(from) <= 2 && from != DType::boolean) add_every_value(table, from, to);
      if (size_of(from) >= 4 && size_of(to) <= 2 && is_differentiable(to)) add_every_tie(table, from, to);
      if (is_differentiable(from) && is_differentiable(to)) {
        table.push_back({text("cast/", from, "_to_", to, "/gradient"), small_if(turn % 3 == 0),
                         [=](Trial& trial) { check_gradient(trial, from, to); }});
      }
      ++turn;
    }
  }
  for (const DType to : {DType::bfloat16, DType::float16, DType::int64}) {
    for (int64_t count = 1; count <= 70; ++count)
      add(table, false, {count}, DType::float32, to, contiguous_arrangement(count));
    for (const Dims& shape : {Dims{}, Dims{3, 0}, Dims{300'007}})
      add(table, true, shape, DType::float32, to, kArrangements[0]);
    add(table, true, {2, 3, 1, 2, 3, 2, 2, 3}, DType::float64, to, kArrangements[12]);
  }
}

}  // namespace sternway::table
