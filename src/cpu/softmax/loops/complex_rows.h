#pragma once

#include "rules/complex_logsumexp.h"

namespace sternway::cpu {

template <class Part>
struct ComplexRowLoops {
  /// Also writes each conj(exp(x - largest)) to `terms`, unless that is null.
  ComplexSum (*sum)(const Complex<Part>* x, int64_t length, Complex<Part>* terms);
  void (*scale)(Complex<Part>* terms, int64_t length, Complex<Part> factor);
};

struct ComplexRowLoopSet : ComplexRowLoops<float>, ComplexRowLoops<double> {};

}  // namespace sternway::cpu
