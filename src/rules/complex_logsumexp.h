#pragma once

// The last steps of a complex logsumexp, from a slice's largest real part and its sum of exp(x - largest).
// Where the largest is infinite, the sum is taken with the nearest finite number in its place.
#include <cmath>

#include "base/dispatch.h"
#include "base/portable.h"

namespace sternway {

struct ComplexSum {
  double largest;
  double real;
  double imag;
};

template <class Part>
STERNWAY_HOST_DEVICE Complex<Part> logarithm_of(const ComplexSum& sum) {
  const double square = sum.real * sum.real + sum.imag * sum.imag;
  if (square == square && fabs(sum.largest) == INFINITY) return {static_cast<Part>(sum.largest), 0};
  return {static_cast<Part>(sum.largest + log(square) / 2), static_cast<Part>(atan2(sum.imag, sum.real))};
}

/// y_grad / conj(sum), which times conj(exp(x - largest)) is the gradient.
template <class Part>
STERNWAY_HOST_DEVICE Complex<Part> gradient_factor(const ComplexSum& sum, Complex<Part> y_grad) {
  const double square = sum.real * sum.real + sum.imag * sum.imag;
  if (sum.largest == -INFINITY && square == 0) return {0, 0};
  const double scale = sum.largest == INFINITY ? NAN : 1 / square;
  return {static_cast<Part>((y_grad.real * sum.real - y_grad.imag * sum.imag) * scale),
          static_cast<Part>((y_grad.real * sum.imag + y_grad.imag * sum.real) * scale)};
}

}  // namespace sternway
