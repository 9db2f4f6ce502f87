// A team of work-items reduces one slice, or a vector of slices, and then maps it.

/// A power of two of work-items, whose numbers are `spacing` apart.
typedef struct {
  int size;
  int member;
  int spacing;
  /// Which of its group's teams this is.
  int index;
} Team;

/// Interleaved teams have coalesced access when neighbouring slices are neighbours in memory.
INLINE Team team_of(int size, bool interleaved) {
  const int teams = GROUP / size;
  const Team team = {size, interleaved ? ITEM / teams : ITEM % size, interleaved ? teams : 1,
                     interleaved ? ITEM % teams : ITEM / size};
  return team;
}

/// The number of a team's work on its `turn`, counted over the launch.
INLINE long unit_of(Team team, long turn, long turns) {
  return ((long)get_group_id(0) * turns + turn) * (GROUP / team.size) + team.index;
}

#define COMBINED(a, b, takes_max) ((takes_max) ? LARGER(a, b) : (a) + (b))

/// Lane by lane, for every member. The whole group must call it.
INLINE Vector reduce_team(Vector value, bool takes_max, Team team, local Vector* shared) {
#if GROUP > 1
  shared[ITEM] = value;
  SYNC_LOCAL;
  for (int reach = team.size / 2; reach > 0; reach /= 2) {
    if (team.member < reach) {
      shared[ITEM] = COMBINED(shared[ITEM], shared[ITEM + reach * team.spacing], takes_max);
    }
    SYNC_LOCAL;
  }
  value = shared[ITEM - team.member * team.spacing];
  SYNC_LOCAL;
#endif
  return value;
}

INLINE Vector reduce_lanes(Vector value, bool takes_max) {
#if LANES == 8
  const PASTE(REAL, 4) four = COMBINED(value.lo, value.hi, takes_max);
#else
  const Vector four = value;
#endif
  const PASTE(REAL, 2) two = COMBINED(four.lo, four.hi, takes_max);
  return (Vector)(COMBINED(two.x, two.y, takes_max));
}

/// The places along a slice that one work-item visits.
typedef struct {
  long first;
  long end;
  long step;
  /// How many slices are in the lanes, or 0 if the lanes run along one.
  int slices;
} Span;

INLINE Span span_of(Team team, long begin, long end, int slices) {
  const int width = slices > 0 ? 1 : LANES;
  const Span span = {begin + team.member * width, end, team.size * width, slices};
  return span;
}

#define FOR_SPAN(i, span) for (long i = span.first; i < span.end; i += span.step)

typedef struct {
  global uchar* buffer;
  long start;
  long stride;
  long lane_stride;
  int dtype;
} Slice;

INLINE Vector read_slice(Slice slice, Span span, long i, Real fill) {
  return load_vector(slice.buffer, slice.start + i * slice.stride, slice.lane_stride,
                     span.slices > 0 ? span.slices : lanes_within(span.end - i), slice.dtype, fill);
}

INLINE void write_slice(Slice slice, Span span, long i, Vector values) {
  store_vector(slice.buffer, slice.start + i * slice.stride, slice.lane_stride,
               span.slices > 0 ? span.slices : lanes_within(span.end - i), slice.dtype, values);
}

/// `max` ignores NaN, which shows in `sum`.
typedef struct {
  Vector max;
  Vector sum;
} Totals;

/// What the terms of a sum are relative to. An infinite maximum would turn them into NaN.
INLINE Vector shift_of(Vector max) { return max - max == 0 ? max : (Vector)0; }

/// `grad`, but 0 where it is infinite and `weight` is 0. log(0) and sqrt(0) send such a gradient back to a
/// masked element, where it has no influence.
INLINE Vector unmasked(Vector weight, Vector grad) { return (weight == 0) & isinf(grad) ? (Vector)0 : grad; }

/// The largest a and the sum of exp(a - largest); for a gradient, 0 and the sum of a * b or of b.
INLINE Totals measure(int rule, Slice a, Slice b, Span span, Team team, local Vector* shared) {
  const bool exponential = rule < kSoftmaxGrad;
  Totals totals = {(Vector)(exponential ? -INFINITY : 0), (Vector)0};
  if (exponential) {
    FOR_SPAN(i, span) {
      const Vector values = read_slice(a, span, i, -INFINITY);
      totals.max = LARGER(values, totals.max);
    }
  }
  totals.max = reduce_team(span.slices > 0 ? totals.max : reduce_lanes(totals.max, true), true, team, shared);

  // Summing in blocks keeps small terms from being lost beside a large total.
  const Vector shift = shift_of(totals.max);
  for (Span block = span; block.first < span.end; block.first = block.end) {
    block.end = SMALLER(block.first + 32 * span.step, span.end);
    Vector sum = 0;
    if (exponential) {
      FOR_SPAN(i, block) sum += exp_of(read_slice(a, span, i, -INFINITY) - shift);
    } else {
      FOR_SPAN(i, block) {
        const Vector y = rule == kSoftmaxGrad ? read_slice(a, span, i, 0) : (Vector)1;
        sum += unmasked(y, read_slice(b, span, i, 0)) * y;
      }
    }
    totals.sum += sum;
  }
  totals.sum =
      reduce_team(span.slices > 0 ? totals.sum : reduce_lanes(totals.sum, false), false, team, shared);
  return totals;
}

INLINE void write_softmax(Slice out, Slice a, Span span, Vector shift, Vector factor) {
  FOR_SPAN(i, span) write_slice(out, span, i, exp_of(read_slice(a, span, i, -INFINITY) - shift) * factor);
}
