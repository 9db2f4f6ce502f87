// The start of every program. The host defines GROUP, the size of every work-group; LANES, the width of a
// vector, 4 or 8; and DOUBLE, which is 1 if the arithmetic is in float64.

#define PASTE_NOW(a, b) a##b
#define PASTE(a, b) PASTE_NOW(a, b)
#define VECTOR(name) PASTE(name, LANES)

#if DOUBLE
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define REAL double
#define REAL_BITS ulong
#define LITERAL(x) x
enum { kReal = kFloat64, kExponentBias = 1023, kMantissaBits = 52 };
#else
#define REAL float
#define REAL_BITS uint
#define LITERAL(x) x##f
enum { kReal = kFloat32, kExponentBias = 127, kMantissaBits = 23 };
#endif

typedef REAL Real;
typedef REAL_BITS RealBits;
typedef VECTOR(REAL) Vector;

#define INLINE static inline __attribute__((always_inline))
#define OUTLINE static __attribute__((noinline))
#define KERNEL kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void

// Unlike fmax and fmin these are one instruction. They give `b` if either is NaN.
#define LARGER(a, b) ((a) > (b) ? (a) : (b))
#define SMALLER(a, b) ((a) < (b) ? (a) : (b))

// A group of one leaves its compiler plain loops, with no barriers and unit steps.
#if GROUP == 1
#define ITEM 0
#define TEAM_SIZE(planned) 1
#define TURNS(planned) (planned)
#define SYNC(fences)
#else
#define ITEM ((int)get_local_id(0))
#define TEAM_SIZE(planned) ((int)(planned))
#define TURNS(planned) 1
#define SYNC(fences) barrier(fences)
#endif
#define SYNC_LOCAL SYNC(CLK_LOCAL_MEM_FENCE)
#define SYNC_ALL SYNC(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

/// Divides `*index` by `extent` and returns the remainder. GPUs emulate 64-bit division.
INLINE long take_digit(long* index, long extent) {
  const long whole = *index;
  *index = (whole | extent) >> 32 == 0 ? (long)((uint)whole / (uint)extent) : whole / extent;
  return whole - *index * extent;
}

INLINE long4 strides_of(const Nest* nest, int axis) { return vload4(0, nest->strides[axis]); }

/// Each operand's place at the `index`-th combination of the axes from `first_axis` outwards.
INLINE long4 locate(const Nest* nest, int first_axis, long index) {
  long4 places = vload4(0, nest->start);
#pragma unroll
  for (int axis = first_axis; axis < kNestAxes; ++axis) {
    if (axis < nest->rank) places += take_digit(&index, nest->shape[axis]) * strides_of(nest, axis);
  }
  return places;
}
