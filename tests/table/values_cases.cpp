// Ragged and row-sparse values, and the sums of the tape: the add and sum_rows kernels.
#include <algorithm>

#include "table.h"

namespace sternway::table {
namespace {

void check_padding(Trial& trial, DType dtype, int64_t width, bool batch_first,
                   const Arrangement& arrangement) {
  const std::vector<int64_t> lengths{3, 0, 7, 1, 7};
  const int64_t batch = 5;
  const int64_t steps = 7;
  std::vector<int64_t> places;
  for (int64_t sequence = 0; sequence < batch; ++sequence) {
    for (int64_t step = 0; step < lengths[sequence]; ++step) {
      places.push_back(batch_first ? sequence * steps + step : step * batch + sequence);
    }
  }
  const Dims shape = batch_first ? Dims{batch, steps, width} : Dims{steps, batch, width};
  const auto map = reference::rows({std::ssize(places), width}, places, width);
  const Input padded(trial.random.summable(shape, dtype), arrangement.first);
  const Input values(trial.random.summable(map.shape, dtype), arrangement.others);
  const auto scattered = [&](double fill) {
    Array result(shape, dtype, std::vector<double>(shape.product(), fill));
    for (int64_t i = 0; i < values.array.size(); ++i) result.bits[map.sources[i]] = values.array.bits[i];
    return result;
  };

  const auto got = trial.run({padded, values}, {{map.shape, dtype}, {shape, dtype}}, [&](auto& in, auto&) {
    const Ragged ragged = Ragged::from_padded(in[0], lengths, batch_first);
    trial.expect(ragged.lengths() == lengths, "the lengths changed");
    return TensorArray{ragged, Ragged::from_lengths(in[1], {lengths}).to_padded(7, batch_first)};
  });
  trial.expect_same("from_padded", got[0], reference::gather(padded.array, map));
  trial.expect_same("to_padded", got[1], scattered(7));
  if (!is_differentiable(dtype)) return;

  const auto grads = trial.run({padded, values}, {{shape, dtype}, {map.shape, dtype}}, [&](auto& in, auto&) {
    Ragged::from_padded(in[0].set_requires_grad(), lengths, batch_first).backward(in[1]);
    Ragged::from_lengths(in[1].set_requires_grad(), {lengths})
        .to_padded(7, batch_first)
        .backward(in[0].detach());
    return TensorArray{in[0].grad(), in[1].grad()};
  });
  trial.expect_same("gradient of from_padded", grads[0], scattered(0));
  trial.expect_same("gradient of to_padded", grads[1], reference::gather(padded.array, map));
}

void check_selected_rows(Trial& trial, DType dtype, int64_t count, int64_t width,
                         const Arrangement& arrangement) {
  const int64_t height = count / 2 + 3;
  std::vector<int64_t> rows(count);
  for (int64_t& row : rows) row = trial.random.below(3) == 0 ? height - 1 : trial.random.below(height);
  std::vector<int64_t> distinct = rows;
  std::sort(distinct.begin(), distinct.end());
  distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());
  const auto map = reference::rows({count, width}, rows, width);
  const auto kept = reference::rows({std::ssize(distinct), width}, distinct, width);
  Array terms = trial.random.summable(map.shape, dtype);
  // A lone -0 may keep its sign, which the reference's sum would not.
  for (int64_t i = 0; is_float8(dtype) && i < terms.size(); ++i) terms.set(i, terms[i] + 0.0);
  const Input values(terms, arrangement.first);
  const Array dense = reference::scatter_add(values.array, map, {height, width});

  const auto got = trial.run({values}, {{dense.shape, dtype}, {kept.shape, dtype}}, [&](auto& in, auto&) {
    const SelectedRows sparse(rows, in[0], height);
    const SelectedRows merged = sparse.merge();
    trial.expect(merged.rows() == distinct && merged.height() == height, "merge gave the wrong rows");
    return TensorArray{sparse.to_dense(), merged};
  });
  trial.expect_same("to_dense", got[0], dense);
  trial.expect_same("merge", got[1], reference::gather(dense, kept));
  if (!is_differentiable(dtype)) return;

  const Input upstream(trial.random.normal(dense.shape, dtype), arrangement.others);
  const auto grad = trial.run({values, upstream}, {{map.shape, dtype}}, [&](auto& in, auto&) {
    SelectedRows(rows, in[0].set_requires_grad(), height).to_dense().backward(in[1]);
    return TensorArray{in[0].grad()};
  });
  trial.expect_same("gradient of to_dense", grad[0], reference::gather(upstream.array, map));
}

void check_accumulation(Trial& trial, DType dtype, const Dims& shape, const Arrangement& arrangement) {
  const Input a(trial.random.normal(shape, dtype), arrangement.first);
  const Input b(trial.random.normal(shape, dtype), arrangement.others);
  const auto sum = trial.run({a, b}, {{shape, dtype}}, [&](auto& in, auto&) {
    const Tensor leaf = Tensor::zeros(shape, dtype, trial.device).set_requires_grad();
    leaf.backward(in[0]);
    leaf.backward(in[1]);
    return TensorArray{leaf.grad()};
  });
  for (int part = 0; part < (is_complex(dtype) ? 2 : 1); ++part) {
    const auto real = [&](const Array& x) { return is_complex(dtype) ? part_of(x, part) : x; };
    const Array first = real(a.array);
    const Array second = real(b.array);
    Expected expected(shape);
    for (int64_t i = 0; i < first.size(); ++i)
      expected.elements[i].value = rounded(first[i] + second[i], computed_in(first.dtype));
    trial.expect_close("sum", real(sum[0]), expected);
  }
}

void check_ragged_operators(Trial& trial, DType dtype) {
  const RowSplits splits{{0, 2, 2, 3}, {0, 1, 4, 6}};
  const Array x = trial.random.normal({6, 9}, dtype);
  const auto got = trial.run(
      {x}, {{{6, 9}, dtype}, {{6}, dtype}, {{6, 9}, DType::float64}, {{12, 9}, dtype}}, [&](auto& in, auto&) {
        const Ragged ragged(in[0], splits);
        TensorArray results{softmax(ragged), logsumexp(ragged, {{1}}), cast(assign(ragged), DType::float64)};
        for (const Tensor& result : results)
          trial.expect(Ragged(result).row_splits() == splits, "the splits changed");
        results.push_back(concat({ragged, ragged}));
        trial.expect(
            Ragged(results.back()).row_splits() == RowSplits{{0, 2, 2, 3, 5, 5, 6}, {0, 1, 4, 6, 7, 10, 12}},
            "concat joined the splits wrongly");
        return results;
      });
  trial.expect_close("softmax", got[0], reference::softmax(x, {1}, false));
  trial.expect_close("logsumexp", got[1], reference::logsumexp(x, {{1}}));
  trial.expect_same("cast", got[2], reference::cast(x, DType::float64));
  trial.expect_same("concat", got[3],
                    reference::gather(x, reference::rows({12, 9}, {0, 1, 2, 3, 4, 5, 0, 1, 2, 3, 4, 5}, 9)));
}

void check_sparse_operators(Trial& trial, DType dtype) {
  const std::vector<int64_t> rows{4, 0, 4};
  const Array x = trial.random.normal({3, 5}, dtype);
  const auto got = trial.run({x}, {{{3, 5}, DType::float64}, {{6, 5}, dtype}}, [&](auto& in, auto&) {
    const SelectedRows sparse(rows, in[0], 6);
    const SelectedRows copy(cast(assign(sparse), DType::float64));
    trial.expect(copy.rows() == rows && copy.height() == 6, "the rows changed");
    const SelectedRows twice(concat({sparse, sparse}));
    trial.expect(twice.rows() == std::vector<int64_t>{4, 0, 4, 10, 6, 10} && twice.height() == 12,
                 "concat joined the rows wrongly");
    return TensorArray{copy, twice};
  });
  trial.expect_same("cast", got[0], reference::cast(x, DType::float64));
  trial.expect_same("concat", got[1], reference::gather(x, reference::rows({6, 5}, {0, 1, 2, 0, 1, 2}, 5)));
}

void check_finite_differences(Trial& trial) {
  trial.expect_true_gradient(trial.random.normal({2, 3, 2}, DType::float64), [](const Tensor& x) {
    return Ragged(log_softmax(Ragged::from_padded(x, {1, 3}))).to_padded(0, false);
  });
  trial.expect_true_gradient(trial.random.normal({4, 2}, DType::float64), [](const Tensor& x) {
    return SelectedRows({3, 0, 3, 1}, x, 5).merge().to_dense();
  });
}

}  // namespace

void add_values_cases(Table& table) {
  int64_t turn = 0;
  for (const DType dtype : kAllDTypes) {
    for (const int64_t width : {0, 1, 3, 8, 33, 256, 1001}) {
      const Arrangement arrangement =
          turn % 2 == 0 ? contiguous_arrangement(turn) : rotating(kArrangements, turn);
      const bool batch_first = turn % 3 != 0;
      const int64_t count = rotating(std::array{40, 1, 17, 0, 9}, turn);
      table.push_back({text("values/padding/", dtype, "/width", width, batch_first ? "/batch_first/" : "/",
                            arrangement.name),
                       small_if(turn % 4 == 0, 35 * width),
                       [=](Trial& trial) { check_padding(trial, dtype, width, batch_first, arrangement); }});
      if (dtype != DType::boolean) {
        table.push_back({text("values/selected_rows/", dtype, Dims{count, width}, "/", arrangement.name),
                         small_if(turn % 3 == 1, count * width), [=](Trial& trial) {
                           check_selected_rows(trial, dtype, count, width, arrangement);
                         }});
      }
      ++turn;
    }
  }
  for (const DType dtype : kAllDTypes) {
    if (!is_differentiable(dtype)) continue;
    for (const Arrangement& arrangement : kArrangements) {
      const Dims shape = rotating(std::array{Dims{5, 67}, Dims{}, Dims{2051}, Dims{3, 4, 5}, Dims{0}}, turn);
      table.push_back({text("values/add/", dtype, shape, "/", arrangement.name), small_if(turn++ % 3 == 0),
                       [=](Trial& trial) { check_accumulation(trial, dtype, shape, arrangement); }});
    }
    table.push_back({text("values/threaded/", dtype), Size::medium, [=](Trial& trial) {
                       check_accumulation(trial, dtype, {200'003}, kArrangements[0]);
                       check_selected_rows(trial, dtype, 2000, 67, kArrangements[0]);
                     }});
    if (!is_floating(dtype)) continue;
    table.push_back({text("values/ragged_operators/", dtype), Size::small,
                     [=](Trial& trial) { check_ragged_operators(trial, dtype); }});
    table.push_back({text("values/sparse_operators/", dtype), Size::small,
                     [=](Trial& trial) { check_sparse_operators(trial, dtype); }});
  }
  table.push_back({"values/finite_differences", Size::small, check_finite_differences});
}

}  // namespace sternway::table
