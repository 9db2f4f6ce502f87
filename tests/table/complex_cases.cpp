// logsumexp of complex values. The other operators take them in their own cases.
#include <algorithm>
#include <cmath>
#include <complex>

#include "table.h"

namespace sternway::table {
namespace {

using Number = std::complex<double>;

std::vector<Number> numbers_of(const Array& x) {
  const Array imag = part_of(x, 1);
  std::vector<Number> numbers;
  for (int64_t i = 0; i < x.size(); ++i) numbers.emplace_back(x[i], imag[i]);
  return numbers;
}

struct ExpectedNumbers {
  explicit ExpectedNumbers(const Dims& shape) : parts{Expected(shape), Expected(shape)} {}

  void set(int64_t index, Number value, double tolerance) {
    parts[0].elements[index] = {value.real(), tolerance};
    parts[1].elements[index] = {value.imag(), tolerance};
  }

  void judge(Trial& trial, const char* what, const Array& got) const {
    for (const int part : {0, 1})
      trial.expect_close(text(what, " part ", part, " "), part_of(got, part), parts[part]);
  }

  std::array<Expected, 2> parts;
};

/// With `edges`, slices take turns at being masked, wholly masked, offset, infinite and NaN.
Array draw(Random& random, const Dims& shape, DType dtype, const Slices& slices, double angles, bool edges) {
  Array real = random.normal(shape, part_type(dtype), 3);
  for (int64_t i = 0; edges && i < real.size(); ++i) {
    const int64_t kind = slices.slice[i] % 6;
    const bool is_last = slices.place[i] + 1 == slices.length;
    if (kind == 1 || (kind == 0 && !is_last && i % 2 == 0)) real.set(i, -kInf);
    if (kind == 2) real.set(i, real[i] + 1000);
    if (is_last && (kind == 3 || kind == 4)) real.set(i, kind == 3 ? kInf : kNaN);
  }
  return complex_of(real, random.normal(shape, real.dtype, angles));
}

void check(Trial& trial, const Dims& shape, DType dtype, const LogsumexpOptions& options,
           const Arrangement& arrangement, double angles, bool edges) {
  const Slices slices(shape, options.axis, options.keepdim);
  const Input x(draw(trial.random, shape, dtype, slices, angles, edges), arrangement.first);
  const Input y_grad(trial.random.normal(slices.reduced_shape, dtype), arrangement.others);
  const std::vector<Number> values = numbers_of(x.array);
  const std::vector<Number> upstream = numbers_of(y_grad.array);

  std::vector<double> largest(slices.count, -kInf);
  for (int64_t i = 0; i < x.array.size(); ++i) {
    double& best = largest[slices.slice[i]];
    if (values[i].real() > best || std::isnan(values[i].real())) best = values[i].real();
  }
  std::vector<Number> sums(slices.count);
  std::vector<double> sizes(slices.count);
  const auto term = [&](int64_t i) { return std::exp(values[i] - largest[slices.slice[i]]); };
  for (int64_t i = 0; i < x.array.size(); ++i) {
    sums[slices.slice[i]] += term(i);
    sizes[slices.slice[i]] += std::abs(term(i));
  }
  // Terms that cancel magnify the errors of those that are left.
  const DType part = part_type(dtype);
  const auto error_of = [&](int64_t slice) {
    return 2 * reference::sum_error(part, slices.length) * sizes[slice] / std::abs(sums[slice]);
  };
  ExpectedNumbers y(slices.reduced_shape);
  for (int64_t slice = 0; slice < slices.count; ++slice) {
    const Number value = std::isinf(largest[slice]) ? largest[slice] : largest[slice] + std::log(sums[slice]);
    y.set(slice, value,
          std::isinf(largest[slice]) ? 0 : error_of(slice) + epsilon_of(part) * std::abs(value));
  }
  ExpectedNumbers x_grad(shape);
  for (int64_t i = 0; i < x.array.size(); ++i) {
    const int64_t slice = slices.slice[i];
    if (largest[slice] == -kInf) continue;
    const Number value =
        largest[slice] == kInf ? Number(kNaN, kNaN) : upstream[slice] * std::conj(term(i) / sums[slice]);
    const double gap = std::min(largest[slice] - values[i].real(), 1000.0);
    x_grad.set(i, value,
               std::abs(value) * (error_of(slice) + epsilon_of(part) * gap) + least_normal_of(part));
  }

  const auto result =
      trial.run({x}, {{slices.reduced_shape, dtype, arrangement.out}},
                [&](auto& in, auto& out) { return TensorArray{logsumexp(in[0], options, out[0])}; });
  y.judge(trial, "y", result[0]);
  const auto grad = trial.run(
      {x, result[0], y_grad}, {{shape, dtype, arrangement.out}},
      [&](auto& in, auto& out) { return TensorArray{logsumexp_grad(in[0], in[1], in[2], options, out[0])}; });
  x_grad.judge(trial, "x_grad", grad[0]);
}

}  // namespace

void add_complex_cases(Table& table) {
  std::vector<std::pair<Dims, Dims>> problems{{{}, {}},          {{7, 0}, {1}},       {{0, 3}, {1}},
                                              {{5, 7, 3}, {1}},  {{5, 7, 3}, {0, 2}}, {{4, 9}, {}},
                                              {{6, 1301}, {-1}}, {{700, 41}, {1}}};
  for (int64_t length = 1; length <= 35; ++length) problems.push_back({{6, length}, {1}});
  int64_t turn = 0;
  for (const DType dtype : kComplexDTypes) {
    for (const auto& [shape, axes] : problems) {
      const Arrangement arrangement = rotating(kArrangements, turn);
      // The largest angles are past those that vector code reduces.
      const double angles = rotating(std::array{1.0, 30.0, 1.0, 5e3, 1e7}, turn);
      const bool edges = turn % 3 == 0;
      const LogsumexpOptions options{axes, turn % 2 == 0};
      table.push_back({text("logsumexp/", dtype, shape, "/axes", axes, "/angles", angles,
                            edges ? "/edges/" : "/", arrangement.name),
                       small_if(axes != Dims{1} || turn % 4 == 0, shape.product()),
                       [=, extents = shape](Trial& trial) {
                         check(trial, extents, dtype, options, arrangement, angles, edges);
                       }});
      ++turn;
    }
  }
}

}  // namespace sternway::table
