// Loads and stores. The dtype is a run-time value that a whole launch shares, so one program serves them all.
// Each dtype is named. A kernel cannot fail, so any other loads as 0 or NaN and is not stored; the host
// checks that there is none.

#define AS(type, buffer) ((global type*)(buffer))

/// The bfloat16 nearest to the float with these bits, in the low half. NaN stays NaN.
#define BFLOAT16_OF(bits) \
  (((bits)&0x7FFFFFFFU) > 0x7F800000U ? (bits) >> 16 | 0x40U : ((bits) + 0x7FFFU + ((bits) >> 16 & 1U)) >> 16)

/// An integer dtype that holds any bits of this size.
INLINE int word_of_size(int size) {
  return size == 1 ? kUInt8 : size == 2 ? kInt16 : size == 4 ? kInt32 : size == 8 ? kInt64 : -1;
}

INLINE long load_integer(global const uchar* buffer, long at, int dtype) {
  switch (dtype) {
    case kBool:
      return buffer[at] != 0;
    case kInt8:
      return AS(const char, buffer)[at];
    case kUInt8:
      return buffer[at];
    case kInt16:
      return AS(const short, buffer)[at];
    case kInt32:
      return AS(const int, buffer)[at];
    case kInt64:
      return AS(const long, buffer)[at];
  }
  return 0;
}

/// Wraps.
INLINE void store_integer(global uchar* buffer, long at, int dtype, long value) {
  if (dtype >= kBool && dtype <= kUInt8) {
    buffer[at] = dtype == kBool ? value != 0 : (uchar)value;
  } else if (dtype == kInt16) {
    AS(ushort, buffer)[at] = (ushort)value;
  } else if (dtype == kInt32) {
    AS(uint, buffer)[at] = (uint)value;
  } else if (dtype == kInt64) {
    AS(long, buffer)[at] = value;
  }
}

INLINE float load_float(global const uchar* buffer, long at, int dtype) {
  if (dtype == kFloat32) return AS(const float, buffer)[at];
  if (dtype == kFloat16) return vload_half(0, AS(const half, buffer) + at);
  return dtype == kBFloat16 ? as_float((uint)AS(const ushort, buffer)[at] << 16) : NAN;
}

INLINE void store_float(global uchar* buffer, long at, int dtype, float value) {
  if (dtype == kFloat32) {
    AS(float, buffer)[at] = value;
  } else if (dtype == kFloat16) {
    vstore_half_rte(value, 0, AS(half, buffer) + at);
  } else if (dtype == kBFloat16) {
    AS(ushort, buffer)[at] = (ushort)BFLOAT16_OF(as_uint(value));
  }
}

// These take the dtypes that are computed in `Real`.
#if DOUBLE
INLINE Real load_real(global const uchar* buffer, long at, int dtype) { return AS(const double, buffer)[at]; }
INLINE void store_real(global uchar* buffer, long at, int dtype, Real value) {
  AS(double, buffer)[at] = value;
}
#else
#define load_real load_float
#define store_real store_float
#endif

OUTLINE Vector gather(global const uchar* buffer, long at, long stride, int count, int dtype, Real fill) {
  Real lanes[LANES];
#pragma unroll
  for (int lane = 0; lane < LANES; ++lane) {
    lanes[lane] = lane < count ? load_real(buffer, at + lane * stride, dtype) : fill;
  }
  return VECTOR(vload)(0, lanes);
}

OUTLINE void scatter(global uchar* buffer, long at, long stride, int count, int dtype, Vector values) {
  Real lanes[LANES];
  VECTOR(vstore)(values, 0, lanes);
  for (int lane = 0; lane < count; ++lane) store_real(buffer, at + lane * stride, dtype, lanes[lane]);
}

/// `count` elements that lie `stride` apart, and `fill` in the other lanes.
INLINE Vector load_vector(global const uchar* buffer, long at, long stride, int count, int dtype, Real fill) {
  if (count < LANES || stride != 1) return gather(buffer, at, stride, count, dtype, fill);
#if !DOUBLE
  if (dtype == kFloat16) return VECTOR(vload_half)(0, AS(const half, buffer) + at);
  if (dtype == kBFloat16) {
    return VECTOR(as_float)(VECTOR(convert_uint)(VECTOR(vload)(0, AS(const ushort, buffer) + at)) << 16);
  }
#endif
  return VECTOR(vload)(0, AS(const Real, buffer) + at);
}

INLINE void store_vector(global uchar* buffer, long at, long stride, int count, int dtype, Vector values) {
  if (count < LANES || stride != 1) {
    scatter(buffer, at, stride, count, dtype, values);
#if !DOUBLE
  } else if (dtype == kFloat16) {
    PASTE(VECTOR(vstore_half), _rte)(values, 0, AS(half, buffer) + at);
  } else if (dtype == kBFloat16) {
    const VECTOR(uint) bits = VECTOR(as_uint)(values);
    VECTOR(vstore)(VECTOR(convert_ushort)(BFLOAT16_OF(bits)), 0, AS(ushort, buffer) + at);
#endif
  } else {
    VECTOR(vstore)(values, 0, AS(Real, buffer) + at);
  }
}

INLINE int lanes_within(long remaining) { return (int)SMALLER(remaining, LANES); }
