#pragma once

// The limits of a weight: a probability held as mantissa * 2^exponent, with an integer exponent of its own.
// A lattice of weights never underflows and needs no exp or log per cell. `cpu/simd/weights.h` and
// `cuda/device/weight.cuh` have the arithmetic.
#include <cstdint>

#include "base/portable.h"

namespace sternway {

/// Zero is a very small weight: an emission's exponent stops at the first floor, and at least every 16 frames
/// a state's is lifted to the second. The sum of two states' exponents then stays above -2^31.
inline constexpr int kEmissionFloor = -(1 << 25);
inline constexpr int kStateFloor = -(1 << 28);

/// Whether a total weight of about 2^exponent owes nothing to the floors. All paths that met one weigh less
/// than 2^kEmissionFloor together, times 2^3 per frame for their number and their mantissas.
STERNWAY_HOST_DEVICE inline bool clears_floors(int64_t exponent, int64_t frames) {
  return exponent > kEmissionFloor + 3 * frames + 256;
}

}  // namespace sternway
