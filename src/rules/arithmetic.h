#pragma once

// What the kernels of the tape's arithmetic share.
#include "base/dispatch.h"
#include "sternway/view.h"

namespace sternway {

/// Second derivatives are computed in these.
inline constexpr std::array kComputeDTypes{DType::float32, DType::float64};

/// A contiguous view as one row of real numbers, of which a complex element is two.
inline View as_reals(View view) {
  view.shape = {view.numel() * (is_complex(view.dtype) ? 2 : 1)};
  view.strides = {1};
  if (is_complex(view.dtype)) view.dtype = part_dtype(view.dtype);
  return view;
}

}  // namespace sternway
