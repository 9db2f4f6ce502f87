#include "reference.h"

#include <algorithm>
#include <cmath>

namespace sternway::table {
namespace {

/// A slice's largest value and the sum of exp(x - largest). The sum is NaN if the largest is not finite.
struct Moments {
  double largest = -kInf;
  double sum = 0;
};

/// A compensated sum, so that the reference's own error stays far below a float64 tolerance.
struct Sum {
  void add(double term) {
    const double next = rough + term;
    lost += std::abs(rough) >= std::abs(term) ? (rough - next) + term : (term - next) + rough;
    rough = next;
    magnitude += std::abs(term);
  }
  double value() const { return rough + lost; }

  double rough = 0;
  double lost = 0;
  double magnitude = 0;
};

template <class Term>
std::vector<Sum> sums_of(const Slices& slices, const Term& term) {
  std::vector<Sum> sums(slices.count);
  for (int64_t i = 0; i < std::ssize(slices.slice); ++i) sums[slices.slice[i]].add(term(i));
  return sums;
}

std::vector<Moments> moments_of(const std::vector<double>& x, const Slices& slices) {
  std::vector<Moments> moments(slices.count);
  for (std::size_t i = 0; i < x.size(); ++i) {
    double& largest = moments[slices.slice[i]].largest;
    if (x[i] > largest || std::isnan(x[i])) largest = x[i];
  }
  const auto sums =
      sums_of(slices, [&](int64_t i) { return std::exp(x[i] - moments[slices.slice[i]].largest); });
  for (int64_t i = 0; i < slices.count; ++i) moments[i].sum = sums[i].value();
  return moments;
}

double epsilon(const Array& x) { return epsilon_of(computed_in(x.dtype)); }

/// exp may flush results below the least normal value to zero.
double flushed(const Array& x) { return least_normal_of(computed_in(x.dtype)); }

}  // namespace

Array Expected::rounded_to(DType dtype) const {
  Array result(shape, dtype);
  for (int64_t i = 0; i < result.size(); ++i) result.set(i, elements[i].value);
  return result;
}

Slices::Slices(const Dims& shape, const Dims& axes, bool keepdim) {
  const int rank = shape.size();
  const auto is_reduced = [&](int axis) {
    return axes.empty() || std::count(axes.begin(), axes.end(), axis) > 0 ||
           std::count(axes.begin(), axes.end(), axis - rank) > 0;
  };
  Dims slice_strides = shape;
  Dims place_strides = shape;
  for (int axis = rank - 1; axis >= 0; --axis) {
    slice_strides[axis] = is_reduced(axis) ? 0 : count;
    place_strides[axis] = is_reduced(axis) ? length : 0;
    (is_reduced(axis) ? length : count) *= shape[axis];
  }
  for (int axis = 0; axis < rank; ++axis) {
    if (keepdim || !is_reduced(axis)) reduced_shape.push_back(is_reduced(axis) ? 1 : shape[axis]);
  }
  slice = offsets_of(shape, slice_strides);
  place = offsets_of(shape, place_strides);
}

namespace reference {

double sum_error(DType dtype, int64_t terms) {
  return epsilon_of(computed_in(dtype)) * (8 + std::sqrt(static_cast<double>(terms)) / 2);
}

Expected softmax(const Array& x, const Dims& axes, bool safe) {
  const Slices slices(x.shape, axes);
  const auto values = x.values();
  const auto moments = moments_of(values, slices);
  const double error = sum_error(x.dtype, slices.length);
  Expected y(x.shape);
  for (int64_t i = 0; i < x.size(); ++i) {
    const auto [largest, sum] = moments[slices.slice[i]];
    if (safe && largest == -kInf) continue;
    const double gap = largest - values[i];
    const double value = std::exp(-gap) / sum;
    // exp turns the rounding of its argument into a relative error.
    y.elements[i] = {value, gap == kInf ? 0 : value * (error + epsilon(x) * gap) + flushed(x)};
  }
  return y;
}

Expected log_softmax(const Array& x, int axis) {
  const Slices slices(x.shape, {axis});
  const auto values = x.values();
  const auto moments = moments_of(values, slices);
  const double error = sum_error(x.dtype, slices.length);
  Expected y(x.shape);
  for (int64_t i = 0; i < x.size(); ++i) {
    const auto [largest, sum] = moments[slices.slice[i]];
    const double value = (values[i] - largest) - std::log(sum);
    // Two roundings of the result's size, and none of the size of an offset that the slice shares.
    y.elements[i] = {value, error + 2 * epsilon(x) * std::abs(value)};
  }
  return y;
}

Expected softmax_grad(const Array& y, const Array& y_grad, int axis) {
  const Slices slices(y.shape, {axis});
  const auto dots = sums_of(slices, [&](int64_t i) { return y[i] * y_grad[i]; });
  const double error = sum_error(y.dtype, slices.length);
  Expected grad(y.shape);
  for (int64_t i = 0; i < y.size(); ++i) {
    const Sum& dot = dots[slices.slice[i]];
    const double terms = error * dot.magnitude + 2 * epsilon(y) * std::abs(y_grad[i]);
    grad.elements[i] = {y[i] * (y_grad[i] - dot.value()),
                        y[i] == 0 ? 0 : std::abs(y[i]) * terms + flushed(y)};
  }
  return grad;
}

Expected log_softmax_grad(const Array& y, const Array& y_grad, int axis) {
  const Slices slices(y.shape, {axis});
  const auto sums = sums_of(slices, [&](int64_t i) { return y_grad[i]; });
  const double error = sum_error(y.dtype, slices.length);
  Expected grad(y.shape);
  for (int64_t i = 0; i < y.size(); ++i) {
    const Sum& sum = sums[slices.slice[i]];
    const double share = std::exp(y[i]);
    grad.elements[i] = {y_grad[i] - share * sum.value(),
                        (share * error + flushed(y)) * sum.magnitude + epsilon(y) * std::abs(y_grad[i])};
  }
  return grad;
}

Expected logsumexp(const Array& x, const LogsumexpOptions& options) {
  const Slices slices(x.shape, options.axis, options.keepdim);
  const auto moments = moments_of(x.values(), slices);
  Expected y(slices.reduced_shape);
  for (int64_t i = 0; i < slices.count; ++i) {
    const auto [largest, sum] = moments[i];
    const double value = std::isinf(largest) ? largest : largest + std::log(sum);
    y.elements[i] = {value, sum_error(x.dtype, slices.length) + epsilon(x) * std::abs(std::log(sum)) +
                                epsilon(x) * std::abs(value)};
  }
  return y;
}

Expected logsumexp_grad(const Array& x, const Array& y_grad, const Dims& axes) {
  const Slices slices(x.shape, axes);
  Expected grad = softmax(x, axes, true);
  for (int64_t i = 0; i < x.size(); ++i) {
    const double scale = y_grad[slices.slice[i]];
    auto& [value, tolerance] = grad.elements[i];
    value *= scale;
    if (tolerance > 0) tolerance = tolerance * std::abs(scale) + flushed(x);
  }
  return grad;
}

Gather framing(const Dims& signal, int64_t length, int64_t hop, const FrameOptions& options) {
  const int axis = (options.axis + signal.size()) % signal.size();
  const bool frames_first = options.axis != -1 || options.frames_first;
  const int64_t samples = signal[axis];
  const int64_t frames = 1 + (samples + options.pad[0] + options.pad[1] - length) / hop;
  Gather map;
  for (int i = 0; i < signal.size(); ++i) {
    if (i == axis) map.shape.push_back(frames_first ? frames : length);
    map.shape.push_back(i != axis ? signal[i] : frames_first ? length : frames);
  }
  map.sources.reserve(map.shape.product());
  const int64_t inner = signal.product(axis + 1, signal.size());
  for (int64_t outer = 0; outer < signal.product(0, axis); ++outer) {
    for (int64_t major = 0; major < map.shape[axis]; ++major) {
      for (int64_t minor = 0; minor < map.shape[axis + 1]; ++minor) {
        const int64_t sample = (frames_first ? major * hop + minor : minor * hop + major) - options.pad[0];
        for (int64_t i = 0; i < inner; ++i) {
          map.sources.push_back(sample < 0 || sample >= samples ? -1
                                                                : (outer * samples + sample) * inner + i);
        }
      }
    }
  }
  return map;
}

Gather section(const Dims& whole, int axis, int64_t start, int64_t extent) {
  if (axis < 0) axis += whole.size();
  const int64_t inner = whole.product(axis + 1, whole.size());
  Gather map{whole, {}};
  map.shape[axis] = extent;
  map.sources.reserve(map.shape.product());
  for (int64_t outer = 0; outer < whole.product(0, axis); ++outer) {
    for (int64_t i = 0; i < extent * inner; ++i)
      map.sources.push_back((outer * whole[axis] + start) * inner + i);
  }
  return map;
}

Gather rows(const Dims& shape, const std::vector<int64_t>& source_rows, int64_t row) {
  Gather map{shape, {}};
  for (const int64_t source : source_rows) {
    for (int64_t i = 0; i < row; ++i) map.sources.push_back(source < 0 ? -1 : source * row + i);
  }
  return map;
}

Array gather(const Array& source, const Gather& map) {
  Array result(map.shape, source.dtype);
  for (int64_t i = 0; i < result.size(); ++i) {
    if (map.sources[i] >= 0) result.bits[i] = source.bits[map.sources[i]];
  }
  return result;
}

Array scatter_add(const Array& parts, const Gather& map, const Dims& shape, bool backwards) {
  if (is_complex(parts.dtype)) {
    return complex_of(scatter_add(part_of(parts, 0), map, shape, backwards),
                      scatter_add(part_of(parts, 1), map, shape, backwards));
  }
  const bool floating = is_differentiable(parts.dtype);
  Array sums(shape, floating ? computed_in(parts.dtype) : parts.dtype);
  for (int64_t step = 0; step < parts.size(); ++step) {
    const int64_t i = backwards ? parts.size() - 1 - step : step;
    const int64_t target = map.sources[i];
    if (target < 0) continue;
    Bits& sum = sums.bits[target];
    // A float64 sum of two float32 values, rounded to float32, is their float32 sum.
    sum = floating ? encode(sums[target] + parts[i], sums.dtype) : truncated(sum + parts.bits[i], sums.dtype);
  }
  return cast(sums, parts.dtype);
}

Array cast(const Array& x, DType dtype) {
  Array result(x.shape, dtype);
  for (int64_t i = 0; i < x.size(); ++i) result.bits[i] = convert(x.bits[i], x.dtype, dtype);
  return result;
}

}  // namespace reference
}  // namespace sternway::table
