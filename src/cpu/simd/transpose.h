#pragma once

// Transposes in registers. Shuffles within a 16-byte block are the cheap ones, so most steps stay there.
#include "cpu/simd/vectors.h"

namespace sternway::cpu::STERNWAY_ISA {

/// Lanes per block.
template <class V>
inline constexpr int kBlockLanes = sizeof(V) < 16 ? kLanesOf<V> : 16 / static_cast<int>(sizeof(Lane<V>));

template <class V, int Half>
constexpr int interleaved_lane(int lane) {
  constexpr int kBlock = kBlockLanes<V>;
  return lane / kBlock * kBlock + Half * kBlock / 2 + lane % kBlock / 2 + lane % 2 * kLanesOf<V>;
}

/// In each block, the lanes of `a` and `b` in turn, from its low half (0) or its high half (1).
template <int Half, class V>
STERNWAY_INLINE V interleave(V a, V b) {
  return shuffle<kLanesOf<V>, interleaved_lane<V, Half>>(a, b);
}

template <class V, int Run, int Half>
constexpr int alternated_lane(int lane) {
  return (lane & ~Run) + Half * Run + ((lane & Run) != 0 ? kLanesOf<V> : 0);
}

/// The even (0) or the odd (1) runs of `Run` lanes, from `a` and `b` in turn.
template <int Run, int Half, class V>
STERNWAY_INLINE V alternate(V a, V b) {
  return shuffle<kLanesOf<V>, alternated_lane<V, Run, Half>>(a, b);
}

/// Transposes the square that each block of `kBlockLanes` vectors forms.
template <class V>
STERNWAY_INLINE void transpose_blocks(V* rows) {
  constexpr int kBlock = kBlockLanes<V>;
  STERNWAY_UNROLL
  for (int round = 0; round < __builtin_ctz(kBlock); ++round) {
    V mixed[kBlock];
    STERNWAY_UNROLL
    for (int i = 0; i < kBlock / 2; ++i) {
      mixed[2 * i] = interleave<0>(rows[i], rows[i + kBlock / 2]);
      mixed[2 * i + 1] = interleave<1>(rows[i], rows[i + kBlock / 2]);
    }
    STERNWAY_UNROLL
    for (int i = 0; i < kBlock; ++i) rows[i] = mixed[i];
  }
}

/// Transposes the square that each run of `Size` lanes forms in `Size` vectors.
template <int Size, class V, int Run = Size / 2>
STERNWAY_INLINE void transpose_squares(V* rows) {
  if constexpr (Size >= kBlockLanes<V> && Run < kBlockLanes<V>) {
    STERNWAY_UNROLL
    for (int i = 0; i < Size; i += kBlockLanes<V>) transpose_blocks(rows + i);
  } else if constexpr (Run > 0) {
    STERNWAY_UNROLL
    for (int i = 0; i < Size; ++i) {
      if ((i & Run) != 0) continue;
      const V even = alternate<Run, 0>(rows[i], rows[i + Run]);
      rows[i + Run] = alternate<Run, 1>(rows[i], rows[i + Run]);
      rows[i] = even;
    }
    transpose_squares<Size, V, Run / 2>(rows);
  }
}

/// Transposes as many vectors as each has lanes.
template <class V>
STERNWAY_INLINE void transpose(V* rows) {
  transpose_squares<kLanesOf<V>>(rows);
}

/// Lane i of the result combines all lanes of `rows[i]`: a transpose that halves its vectors at every step.
/// `Count` and `Step` serve the recursion, which takes `Count` vectors that lie `Step` apart.
template <class V, class Combine, int Count = kLanesOf<V>, int Step = 1>
STERNWAY_INLINE V reduce_each(const V* rows, Combine combine) {
  if constexpr (Count == 1) {
    return rows[0];
  } else if constexpr (Count > kBlockLanes<V>) {
    const V a = reduce_each<V, Combine, Count / 2>(rows, combine);
    const V b = reduce_each<V, Combine, Count / 2>(rows + Count / 2, combine);
    return combine(alternate<Count / 2, 0>(a, b), alternate<Count / 2, 1>(a, b));
  } else {
    const V a = reduce_each<V, Combine, Count / 2, 2 * Step>(rows, combine);
    const V b = reduce_each<V, Combine, Count / 2, 2 * Step>(rows + Step, combine);
    return combine(interleave<0>(a, b), interleave<1>(a, b));
  }
}

template <int Distance>
constexpr int partner_lane(int lane) {
  return lane ^ Distance;
}

/// The sum of all lanes, added in the order of `reduce_each`: within blocks first, and then across them.
template <class V, int Distance = kBlockLanes<V> / 2>
STERNWAY_INLINE V sum_in_every_lane(V v) {
  if constexpr (Distance >= kLanesOf<V>) {
    return v;
  } else {
    constexpr int kNext = Distance >= kBlockLanes<V> ? 2 * Distance
                          : Distance > 1             ? Distance / 2
                                                     : kBlockLanes<V>;
    return sum_in_every_lane<V, kNext>(v + shuffle<kLanesOf<V>, partner_lane<Distance>>(v, v));
  }
}

}  // namespace sternway::cpu::STERNWAY_ISA
