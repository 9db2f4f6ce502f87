// The softmax family from basic kernels. Those have no division and no choice, so a reciprocal comes from exp
// and log, and the edges from maxima.
#include "plugin/composed.h"

#include <limits>
#include <optional>

#include "base/dispatch.h"
#include "runtime/registry.h"

namespace sternway::plugin {
namespace {

class Composer {
 public:
  Composer(Launch& launch, DType dtype) : launch_(launch), dtype_(dtype) {}

  /// `scale`, which may be null, multiplies each slice.
  void softmax(const View& x, bool safe, const View* scale, const View& y) {
    // Made safe, a slice of -inf has weights of 0 and a sum of 1; any other slice's sum is at least 1 anyway.
    const View largest = safe ? at_least(max(x), kLowest) : max(x);
    const View weights = exp_in_place(binary("subtract", x, largest));
    const View total = sum(weights);
    const View factor = reciprocal(safe ? at_least(total, kOne) : total);
    if (scale != nullptr) launch_.map("multiply", factor, unmasked(total, *scale), factor);
    launch_.map("multiply", weights, factor, y);
  }

  // Two subtractions, since largest + log(sum) would round away the digits of a slice with a large offset.
  void log_softmax(const View& x, const View& y) {
    const View gaps = binary("subtract", x, max(x));
    launch_.map("subtract", gaps, unary("log", sum(unary("exp", gaps))), y);
  }

  // With a finite shift, an infinite slice gives log(0) or log(inf) rather than inf - inf.
  void logsumexp(const View& x, const View& y) {
    const View shift = negated(at_least(negated(at_least(max(x), kLowest)), kLowest));
    const View total = sum(exp_in_place(binary("subtract", x, shift)));
    launch_.map("add", unary("log", total), shift, y);
  }

  void softmax_grad(const View& y, const View& y_grad, const View& x_grad) {
    const View upstream = unmasked(y, y_grad);
    const View terms = binary("multiply", upstream, y);
    launch_.map("subtract", upstream, sum(terms), terms);
    launch_.map("multiply", y, terms, x_grad);
  }

  void log_softmax_grad(const View& y, const View& y_grad, const View& x_grad) {
    const View shares = unary("exp", y);
    launch_.map("multiply", shares, sum(y_grad), shares);
    launch_.map("subtract", y_grad, shares, x_grad);
  }

 private:
  enum Constant : std::uint8_t { kZero, kOne, kLowest };

  template <class T>
  View uploaded_constants() {
    const std::array<T, 3> values{0, 1, std::numeric_limits<T>::lowest()};
    return launch_.uploaded(values.data(), {std::ssize(values)}, dtype_);
  }

  View constant(Constant which) {
    if (!constants_)
      constants_ = dtype_ == DType::float64 ? uploaded_constants<double>() : uploaded_constants<float>();
    return {constants_->buffer, which * size_of(dtype_), dtype_, constants_->device, {1, 1, 1}, {0, 0, 0}};
  }

  View unary(Contract contract, const View& a) {
    const View result = launch_.scratch(a.shape, dtype_);
    launch_.map(contract, a, result);
    return result;
  }

  View binary(Contract contract, const View& a, const View& b) {
    const View result = launch_.scratch(a.numel() >= b.numel() ? a.shape : b.shape, dtype_);
    launch_.map(contract, a, b, result);
    return result;
  }

  View reduced(Contract contract, const View& a) {
    const View result = launch_.scratch({a.shape[0], 1, a.shape[2]}, dtype_);
    launch_.run(contract, {&a, 1}, {&result, 1});
    return result;
  }

  View max(const View& a) { return reduced("reduce_max", a); }
  View sum(const View& a) { return reduced("reduce_sum", a); }
  View negated(const View& a) { return binary("subtract", constant(kZero), a); }

  View exp_in_place(const View& a) {
    launch_.map("exp", a, a);
    return a;
  }

  /// The larger of each element of `a` and of `bound`, as a maximum over pairs. NaN stays.
  View at_least(const View& a, const View& bound) {
    const View pairs = launch_.scratch({1, 2, a.numel()}, dtype_);
    View half = pairs;
    half.shape = a.shape;
    half.strides = contiguous_strides(a.shape);
    launch_.copy(a, half);
    half.offset += a.numel() * size_of(dtype_);
    launch_.copy(bound, half);
    View larger = max(pairs);
    larger.shape = half.shape;
    larger.strides = half.strides;
    return larger;
  }
  View at_least(const View& a, Constant bound) { return at_least(a, constant(bound)); }

  /// `grad`, but 0 where `weight` is, so that an infinite gradient of a masked element has no influence. It
  /// is clamped to a bound that overflows to infinity for any other weight. NaN stays.
  View unmasked(const View& weight, const View& grad) {
    const View bound = binary("multiply", weight, constant(kLowest));
    for (int i = 0; i < 2; ++i) launch_.map("multiply", bound, constant(kLowest), bound);
    return negated(at_least(negated(at_least(grad, bound)), bound));
  }

  /// r = exp(-log s) is off by log s roundings; a Newton step, r + r * (1 - s * r), leaves about one.
  View reciprocal(const View& s) {
    const View r = exp_in_place(negated(unary("log", s)));
    const View step = binary("multiply", s, r);
    launch_.map("subtract", constant(kOne), step, step);
    launch_.map("multiply", r, step, step);
    launch_.map("add", r, step, r);
    return r;
  }

  Launch& launch_;
  DType dtype_;
  std::optional<View> constants_;
};

}  // namespace

void compose(Launch& launch, Contract contract, std::span<const View> inputs, const View& output, bool safe) {
  const DType wide = compute_dtype(output.dtype);
  const bool half = wide != output.dtype;
  const auto input = [&](std::size_t index) {
    if (!half) return inputs[index];
    const View widened = launch.scratch(inputs[index].shape, wide);
    launch.map("cast", inputs[index], widened);
    return widened;
  };
  const View result = half ? launch.scratch(output.shape, wide) : output;
  const View first = input(0);
  Composer composer(launch, wide);
  if (contract == "softmax") {
    composer.softmax(first, safe, nullptr, result);
  } else if (contract == "log_softmax") {
    composer.log_softmax(first, result);
  } else if (contract == "softmax_grad") {
    composer.softmax_grad(first, input(1), result);
  } else if (contract == "log_softmax_grad") {
    composer.log_softmax_grad(first, input(1), result);
  } else if (contract == "logsumexp") {
    composer.logsumexp(first, result);
  } else if (contract == "logsumexp_grad") {
    // Subtract, exp, multiply. It shifts by the maximum, since the rounding of a large y would show.
    const View y_grad = input(2);
    composer.softmax(first, true, &y_grad, result);
  } else {
    throw UnservedCall("basic kernels cannot stand in for '" + std::string(contract) + "'");
  }
  if (half) launch.map("cast", result, output);
}

}  // namespace sternway::plugin
