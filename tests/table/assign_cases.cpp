// assign, and results that overlap their inputs.
#include "checks.h"
#include "table.h"

namespace sternway::table {
namespace {

struct Window {
  Dims strides;
  int64_t start;
};

using Copier = Tensor (*)(const Tensor& x, const Tensor& out);

/// Two views of one buffer: the target must get what the source held before the call.
void check_overlap(Trial& trial, DType dtype, const Dims& shape, const Window& source, const Window& target,
                   Copier copy) {
  const Array memory = trial.random.summable({3 * shape.product() + 100}, dtype);
  const auto after =
      trial.run({memory}, {{memory.shape, dtype, {Strides::on_first_input}}}, [&](auto& in, auto&) {
        copy(view_of(in[0], shape, source.strides, source.start),
             view_of(in[0], shape, target.strides, target.start));
        return in;
      });
  Array expected = memory;
  const auto from = offsets_of(shape, source.strides);
  const auto to = offsets_of(shape, target.strides);
  for (std::size_t i = 0; i < from.size(); ++i)
    expected.bits[target.start + to[i]] = memory.bits[source.start + from[i]];
  trial.expect_same("memory", after[0], expected);
}

void add_overlaps(Table& table) {
  struct Overlap {
    const char* name;
    Dims shape;
    Window source;
    Window target;
  };
  const std::vector<Overlap> overlaps{{"itself", {100}, {{1}, 0}, {{1}, 0}},
                                      {"one_up", {3001}, {{1}, 0}, {{1}, 1}},
                                      {"one_down", {3001}, {{1}, 1}, {{1}, 0}},
                                      {"last_element_shared", {70}, {{1}, 0}, {{1}, 69}},
                                      {"reversed", {301}, {{1}, 0}, {{-1}, 300}},
                                      {"spread", {301}, {{1}, 0}, {{2}, 0}},
                                      {"interleaved", {301}, {{2}, 0}, {{2}, 1}},
                                      {"transposed", {33, 33}, {{33, 1}, 0}, {{1, 33}, 0}},
                                      {"broadcast", {9, 17}, {{0, 1}, 20}, {{17, 1}, 0}},
                                      {"long", {100'003}, {{1}, 0}, {{1}, 37}}};
  const std::array<std::pair<const char*, Copier>, 3> copiers{{
      {"assign", [](const Tensor& x, const Tensor& out) { return assign(x, out); }},
      {"cast", [](const Tensor& x, const Tensor& out) { return cast(x, x.dtype(), out); }},
      {"concat", [](const Tensor& x, const Tensor& out) { return concat({x}, 0, out); }},
  }};
  int64_t turn = 0;
  for (const Overlap& overlap : overlaps) {
    for (const auto& copier : copiers) {
      const DType dtype = rotating(kAllDTypes, turn);
      table.push_back({text(copier.first, "/overlap/", overlap.name, "/", dtype),
                       small_if(turn++ % 3 == 0, overlap.shape.product()), [=](Trial& trial) {
                         check_overlap(trial, dtype, overlap.shape, overlap.source, overlap.target,
                                       copier.second);
                       }});
    }
  }
}

void check_swap(Trial& trial) {
  const Array a = trial.random.any_bits({5, 7}, DType::int32);
  const Array b = trial.random.any_bits({5, 7}, DType::int32);
  const auto swapped = trial.run(
      {a, b}, {{a.shape, a.dtype, {Strides::on_second_input}}, {a.shape, a.dtype, {Strides::on_first_input}}},
      [](auto& in, auto& out) { return assign(in, out); });
  trial.expect_same("first", swapped[0], a);
  trial.expect_same("second", swapped[1], b);
}

void check_shifted_softmax(Trial& trial) {
  const Array memory = trial.random.normal({6, 40}, DType::float32);
  const auto y =
      trial.run({memory}, {{memory.shape, memory.dtype, {Strides::on_first_input}}}, [](auto& in, auto&) {
        softmax(view_of(in[0], {5, 40}, {40, 1}), {}, view_of(in[0], {5, 40}, {40, 1}, 40));
        return in;
      });
  const auto rows_from = [](const Array& array, int64_t start) {
    return reference::gather(array, reference::section(array.shape, 0, start, 5));
  };
  trial.expect_close("y", rows_from(y[0], 1), reference::softmax(rows_from(memory, 0), {1}, false));
}

void add(Table& table, bool small, const Dims& shape, DType dtype, const Arrangement& arrangement) {
  table.push_back({text("assign/", dtype, shape, "/", arrangement.name), small_if(small, shape.product()),
                   [=](Trial& trial) { check_assign(trial, shape, dtype, arrangement); }});
}

}  // namespace

void check_assign(Trial& trial, const Dims& shape, DType dtype, const Arrangement& arrangement) {
  const Input x(trial.random.any_bits(shape, dtype), arrangement.first);
  const auto copy = trial.run({x}, {{shape, dtype, arrangement.out}}, [&](auto& in, auto& out) {
    const Tensor result = assign(in[0], out[0]);
    trial.expect(result.view().buffer != in[0].view().buffer, "the copy shares its source's memory");
    return TensorArray{result};
  });
  trial.expect_same("copy", copy[0], x.array);
}

void add_assign_cases(Table& table) {
  int64_t turn = 0;
  for (const Arrangement& arrangement : kArrangements) {
    for (const Dims& shape : {Dims{}, Dims{2, 0}, Dims{1027}, Dims{67, 35}, Dims{3, 40, 9},
                              Dims{2, 3, 2, 2, 3, 2, 2, 3}, Dims{130, 3}}) {
      add(table, turn % 3 == 0, shape, rotating(kAllDTypes, turn), arrangement);
      add(table, false, shape, rotating(kAllDTypes, turn + 3), arrangement);
      ++turn;
    }
  }
  for (int64_t count = 1; count <= 70; ++count)
    add(table, false, {3, count}, rotating(kAllDTypes, count), kArrangements[7]);
  for (const int arrangement : {0, 3, 7, 12})
    add(table, false, {601, 515}, DType::float32, kArrangements[arrangement]);
  add_overlaps(table);
  table.push_back({"assign/array_swapped_in_place", Size::small, check_swap});
  table.push_back({"softmax/overlap/one_row_up", Size::small, check_shifted_softmax});
  table.push_back({"assign/finite_differences", Size::small, [](Trial& trial) {
                     trial.expect_true_gradient(trial.random.normal({5}, DType::float64),
                                                [](const Tensor& x) { return assign(x); });
                   }});
}

}  // namespace sternway::table
