// Conversions from operand 1 to operand 0, each with one rounding. On its way to a narrow type a wide value
// is first cut to a float whose last bit is set if anything was lost; that float rounds as the value would.

INLINE float integer_rounded_to_odd(long value) {
  const ulong magnitude = value < 0 ? -(ulong)value : (ulong)value;
  const int dropped = max(40 - (int)clz(magnitude), 0);
  const ulong kept = magnitude >> dropped;
  const float result = (float)(kept | (kept << dropped != magnitude)) * (float)(1UL << dropped);
  return value < 0 ? -result : result;
}

INLINE float real_rounded_to_odd(Real value) {
  const float nearest = (float)value;
  if (nearest == value || value != value) return nearest;
  return as_float((as_uint(nearest) - (fabs((Real)nearest) > fabs(value))) | 1U);
}

/// Truncates and saturates; NaN gives 0.
INLINE long integer_of(Real value, int dtype) {
  if (dtype == kBool) return value != 0;
  const int bits = dtype == kInt8    ? 7
                   : dtype == kUInt8 ? 8
                   : dtype == kInt16 ? 15
                   : dtype == kInt32 ? 31
                                     : 63;
  const long highest = (long)((1UL << bits) - 1);
  const long lowest = dtype == kUInt8 ? 0 : -highest - 1;
  if (value != value) return 0;
  return value >= (Real)highest ? highest : value <= (Real)lowest ? lowest : (long)value;
}

// Float8 has 3 bits of mantissa and no infinity, or 2 and an infinity. Codes above the overflow's are NaN.
#define FLOAT8_MANTISSA_BITS(dtype) ((dtype) == kFloat8E4M3 ? 3 : 2)
#define FLOAT8_LEAST_EXPONENT(dtype) ((dtype) == kFloat8E4M3 ? -6 : -14)
#define FLOAT8_OVERFLOW(dtype) ((dtype) == kFloat8E4M3 ? 0x7E : 0x7C)

INLINE float float_from_float8(uchar bits, int dtype) {
  const int code = bits & 0x7F;
  const int binade = max(code >> FLOAT8_MANTISSA_BITS(dtype), 1) - 1;
  const int steps = code - (binade << FLOAT8_MANTISSA_BITS(dtype));
  float size = ldexp((float)steps, binade + FLOAT8_LEAST_EXPONENT(dtype) - FLOAT8_MANTISSA_BITS(dtype));
  if (dtype == kFloat8E5M2 && code == FLOAT8_OVERFLOW(dtype)) size = INFINITY;
  return code > FLOAT8_OVERFLOW(dtype) ? NAN : bits == code ? size : -size;
}

INLINE uchar float8_from_float(float value, int dtype) {
  const float size = fmin(fabs(value), 0x1p20f);
  const int exponent = max((int)(as_uint(size) >> 23) - 127, FLOAT8_LEAST_EXPONENT(dtype));
  const int steps = (int)rint(ldexp(size, FLOAT8_MANTISSA_BITS(dtype) - exponent));
  const int code = ((exponent - FLOAT8_LEAST_EXPONENT(dtype)) << FLOAT8_MANTISSA_BITS(dtype)) + steps;
  return (value != value ? 0x7F : min(code, FLOAT8_OVERFLOW(dtype))) | (as_uint(value) >> 24 & 0x80);
}

KERNEL cast_elements(Tiling tiling, global uchar* y, global const uchar* x, long to, long from) {
  const Tile tile = tile_of_group(&tiling);
  FOR_ROWS(row, tile) FOR_COLUMNS(column, tile, 1) {
    const long4 at = PLACES(tile, row, column);
    const long integer = from <= kInt64 ? load_integer(x, at.s1, from) : 0;
    const Real real = from <= kInt64        ? (Real)integer
                      : from == kFloat64    ? load_real(x, at.s1, from)
                      : from >= kFloat8E4M3 ? float_from_float8(x[at.s1], from)
                                            : load_float(x, at.s1, from);
    if (to <= kInt64) {
      store_integer(y, at.s0, to, from <= kInt64 ? integer : integer_of(real, to));
    } else if (to == kReal) {
      store_real(y, at.s0, to, real);
    } else if (to == kFloat32) {
      store_float(y, at.s0, to, (float)real);
    } else {
      const float odd = from <= kInt64 ? integer_rounded_to_odd(integer) : real_rounded_to_odd(real);
      if (to >= kFloat8E4M3) {
        y[at.s0] = float8_from_float(odd, to);
      } else {
        store_float(y, at.s0, to, odd);
      }
    }
  }
}

/// Between dtypes that are both computed in `Real`.
KERNEL cast_vectors(Tiling tiling, global uchar* y, global const uchar* x, long to, long from) {
  const Tile tile = tile_of_group(&tiling);
  FOR_ROWS(row, tile) FOR_COLUMNS(column, tile, LANES) {
    const long4 at = PLACES(tile, row, column);
    const int count = lanes_within(tile.columns - column);
    store_vector(y, at.s0, tile.right.s0, count, to, load_vector(x, at.s1, tile.right.s1, count, from, 0));
  }
}
