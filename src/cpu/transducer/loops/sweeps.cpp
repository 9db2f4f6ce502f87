// The forward and the backward sweep of rules/transducer/lattice.h, by the fast route.
//
// A vector holds a block of neighbouring positions on one diagonal. The arithmetic is in double for every
// dtype, so that it adds no error to speak of on the longest path. The memory is
//
//     ring     [ring_diagonals, 1 + blocks + 1, arcs]   what arcs carry to the next few diagonals: weights
//                                                       on the way forward, posteriors on the way back
//     shares   [blocks in the order of the forward sweep, arcs], which the backward sweep reads in reverse
//
// At the ends of a diagonal, some lanes of a block lie outside the lattice. They need no masks: no path
// enters a lane before frame 0, so its alpha is zero; and none leads from a lane past the last frame or
// position to the end, so its posterior is zero. They read the nearest node's record, only to stay finite.
#include "base/interrupt.h"
#include "cpu/simd/weights.h"
#include "cpu/transducer/loops/table.h"

namespace sternway::cpu {
namespace STERNWAY_ISA {
namespace {

using Weight = Weights<double>;
constexpr int kBlock = kLanes<double>;
constexpr int64_t kDiagonalsPerInterruptCheck = 128;

/// Makes the factors e^x of the arcs' weights, and keeps track of what `ForwardSummary` says about them.
struct Factors {
  Doubles lowest{};
  Doubles highest{};
  Int64s is_sound = ~Int64s{};

  template <int N>
  STERNWAY_INLINE void exponentiate(Doubles (&x)[N], Weight* weights) {
    const auto limit = broadcast<Doubles>(kFactorLimit);
    const auto rounder = broadcast<Doubles>(kRounder<double>);
    STERNWAY_UNROLL
    for (Doubles& each : x) {
      is_sound &= bits_as<Int64s>(each < kInfinity<double>);
      lowest = min(lowest, keep(each > -kInfinity<double>, each));
      highest = max(highest, each);
      each = min(max(each, -limit), limit);
    }
    Doubles rounded[N];
    take_out_ln2(x, rounded, rounder);
    exp_of_rest(x);
    STERNWAY_UNROLL
    for (int i = 0; i < N; ++i) weights[i] = {x[i], bits_as<Int64s>(rounded[i]) - bits_as<Int64s>(rounder)};
  }
};

/// Both sweeps of one lattice. Without `HasDurations` the two arcs of RNN-T are constants, and the loops over
/// them unroll.
template <class C, bool HasDurations>
class Sweeps {
 public:
  Sweeps(const TransducerLattice<C>& lattice, std::byte* memory)
      : topology_(*lattice.topology),
        frames_(lattice.frames),
        positions_(lattice.positions),
        records_(lattice.records),
        ring_mask_(HasDurations ? topology_.ring_diagonals - 1 : 1),
        ring_row_((blocks() + 2) * arc_count()),
        ring_(memory) {}

  int64_t memory_bytes(bool keeps_shares) const {
    return ring_bytes() + (keeps_shares ? visited_blocks() + 1 : 0) * arc_count() * int64_t{sizeof(Doubles)};
  }

  template <bool KeepsShares>
  ForwardSummary forward() const {
    clear_ring(Weight::zero());
    // A blank of weight 1 enters node (0, 0).
    ring<Weight>(0, 0)[0].exponent[0] = 0;
    Factors factors;
    Doubles* shares = first_shares();
    Doubles unkept[kArcRoom];
    for (int64_t diagonal = 0; diagonal < diagonals(); ++diagonal) {
      if ((diagonal + 1) % kDiagonalsPerInterruptCheck == 0) check_interrupt();
      for (int64_t block = first_position(diagonal) / kBlock; block <= last_position(diagonal) / kBlock;
           ++block) {
        const Weight alpha = gather_alpha(diagonal, block, KeepsShares ? shares : unkept);
        send_on(diagonal, block, alpha, factors);
        if constexpr (KeepsShares) shares += arc_count();
      }
    }

    // Only blanks may enter the end, so this zeroes what the label arcs carry there.
    const int64_t block = blocks() - 1;
    for (int k = 0; k < arc_count(); ++k) {
      if (arc(k).positions > 0)
        ring<Weight>(diagonals(), block - 1)[k] = ring<Weight>(diagonals(), block)[k] = Weight::zero();
    }
    const Weight total = gather_alpha(diagonals(), block, KeepsShares ? shares : unkept);
    return {.mantissa = total.mantissa[end_lane()],
            .exponent = total.exponent[end_lane()],
            .lowest = -reduce_max(-factors.lowest),
            .highest = reduce_max(factors.highest),
            .is_sound = all_lanes(factors.is_sound)};
  }

  void backward() const {
    clear_ring(Doubles{});
    const Doubles* shares = first_shares() + visited_blocks() * arc_count();
    send_back(diagonals(), blocks() - 1, keep(lane_numbers<Int64s>() == end_lane(), broadcast<Doubles>(1)),
              shares);
    for (int64_t diagonal = diagonals() - 1; diagonal >= 0; --diagonal) {
      if ((diagonal + 1) % kDiagonalsPerInterruptCheck == 0) check_interrupt();
      for (int64_t block = last_position(diagonal) / kBlock; block >= first_position(diagonal) / kBlock;
           --block) {
        shares -= arc_count();
        send_back(diagonal, block, record_posteriors(diagonal, block), shares);
      }
    }
  }

 private:
  static constexpr int kArcRoom = HasDurations ? kMostArcs : 2;
  using Records = C* [kBlock];

  int arc_count() const { return HasDurations ? topology_.arc_count : 2; }
  Arc arc(int k) const {
    return HasDurations ? topology_.arcs[k] : Arc{.frames = 1 - k, .positions = k, .duration = 0};
  }
  int durations() const { return HasDurations ? topology_.durations : 0; }
  int fields() const { return HasDurations ? topology_.fields : kRnntFields; }

  /// The diagonals of nodes; the end lies on the next, in the last block.
  int64_t diagonals() const { return frames_ + positions_ - 1; }
  int64_t first_position(int64_t diagonal) const { return max<int64_t>(diagonal - frames_ + 1, 0); }
  int64_t last_position(int64_t diagonal) const { return min(diagonal, positions_ - 1); }
  int64_t blocks() const { return (positions_ - 1) / kBlock + 1; }
  int end_lane() const { return static_cast<int>((positions_ - 1) % kBlock); }

  /// How many (diagonal, block) pairs a sweep visits. A block of n positions is on frames + n - 1 diagonals.
  int64_t visited_blocks() const { return blocks() * (frames_ - 1) + positions_; }

  int64_t ring_bytes() const { return (ring_mask_ + 1) * ring_row_ * int64_t{sizeof(Weight)}; }
  Doubles* first_shares() const { return reinterpret_cast<Doubles*>(ring_ + ring_bytes()); }

  /// What each arc carries to a block. Blocks -1 and `blocks()` exist, and stay zero.
  template <class Carried>
  Carried* ring(int64_t diagonal, int64_t block) const {
    return reinterpret_cast<Carried*>(ring_) + (diagonal & ring_mask_) * ring_row_ +
           (block + 1) * arc_count();
  }

  template <class Carried>
  void clear_ring(Carried zero) const {
    for (int64_t i = 0; i < (ring_mask_ + 1) * ring_row_; ++i) ring<Carried>(0, -1)[i] = zero;
  }

  C* record(int64_t diagonal, int64_t position) const {
    return records_ + ((diagonal - position) * positions_ + position) * fields();
  }

  STERNWAY_INLINE static Doubles gather(const Records& records, int field) {
    const auto values = [&]<int... I>(std::integer_sequence<int, I...>) {
      return Vector<C, kBlock>{records[I][field]...};
    }
    (std::make_integer_sequence<int, kBlock>());
    if constexpr (std::is_same_v<C, float>) {
      return widen_floats(values);
    } else {
      return values;
    }
  }

  /// Adds up what the arcs carry into a block, and writes each arc's share of the sum.
  STERNWAY_INLINE Weight gather_alpha(int64_t diagonal, int64_t block, Doubles* shares) const {
    const Weight* const own = ring<Weight>(diagonal, block);
    const Weight* const below = ring<Weight>(diagonal, block - 1);
    Weight arriving[kArcRoom];
    Weight alpha{Doubles{}, own[0].exponent};
    for (int k = 0; k < arc_count(); ++k) {
      // A label arc is stored at the position that it left, u - 1, so it is shifted up a lane.
      arriving[k] = arc(k).positions == 0 ? own[k] : Weight::window<kBlock - 1>(below[k], own[k]);
      alpha.exponent = max(alpha.exponent, arriving[k].exponent);
    }
    for (int k = 0; k < arc_count(); ++k)
      alpha.mantissa += arriving[k].mantissa = arriving[k].in_units_of(alpha.exponent);
    const Doubles inverse = 1 / alpha.mantissa;
    for (int k = 0; k < arc_count(); ++k) shares[k] = arriving[k].mantissa * inverse;
    return alpha;
  }

  /// Multiplies alpha by the weight of each arc that leaves a block, and hands it to the arc's diagonal.
  STERNWAY_INLINE void send_on(int64_t diagonal, int64_t block, Weight alpha, Factors& factors) const {
    Records records;
    STERNWAY_UNROLL
    for (int i = 0; i < kBlock; ++i)
      records[i] =
          record(diagonal, min(max(block * kBlock + i, first_position(diagonal)), last_position(diagonal)));

    // Differences of scores are taken in double: in float one of 100 would be off by 4e-6.
    const Doubles token_max = gather(records, kTokenMax);
    const Doubles frame = static_cast<double>(diagonal - block * kBlock) - lane_numbers<Doubles>();
    const Doubles earliness = static_cast<double>(frames_ - 1) / 2 - frame;
    Doubles exponents[2] = {gather(records, kBlankLogit) - token_max,
                            gather(records, kLabelLogit) - token_max + topology_.delay_penalty * earliness};
    if constexpr (HasDurations) {
      for (Doubles& exponent : exponents) exponent -= topology_.sigma;
    }
    Weight tokens[2];
    factors.exponentiate(exponents, tokens);

    Doubles sums = gather(records, kTokenSum);
    Weight of_duration[HasDurations ? kMostDurations : 1];
    if constexpr (HasDurations) {
      sums *= gather(records, kDurationSum);
      const Doubles duration_max = gather(records, kDurationMax);
      for (int d = 0; d < durations(); ++d) {
        Doubles exponent[1] = {gather(records, kDurationLogits + d) - duration_max};
        factors.exponentiate(exponent, of_duration + d);
      }
    }
    factors.is_sound &= bits_as<Int64s>(sums > 0);

    alpha.mantissa *= 1 / sums;
    alpha = alpha.normalised();
    for (Weight& token : tokens) token = token * alpha;
    for (int k = 0; k < arc_count(); ++k) {
      const auto [frames, positions, duration] = arc(k);
      ring<Weight>(diagonal + frames + positions, block)[k] =
          HasDurations ? tokens[positions] * of_duration[duration] : tokens[positions];
    }
  }

  /// Collects the posteriors of the arcs that leave a block in its records, and returns their sum.
  STERNWAY_INLINE Doubles record_posteriors(int64_t diagonal, int64_t block) const {
    const Doubles* const own = ring<Doubles>(diagonal, block);
    const Doubles* const above = ring<Doubles>(diagonal, block + 1);
    Doubles of_token[2] = {};
    Doubles of_duration[HasDurations ? kMostDurations : 1];
    for (int d = 0; d < durations(); ++d) of_duration[d] = Doubles{};
    for (int k = 0; k < arc_count(); ++k) {
      // A label arc is stored at the position that it entered, u + 1, so it is shifted down a lane.
      const Doubles posterior = arc(k).positions == 0 ? own[k] : slide<1>(own[k], above[k]);
      of_token[arc(k).positions] += posterior;
      if constexpr (HasDurations) of_duration[arc(k).duration] += posterior;
    }

    const auto blanks = convert_lanes<C>(of_token[0]);
    const auto labels = convert_lanes<C>(of_token[1]);
    STERNWAY_UNROLL
    for (int i = 0; i < kBlock; ++i) {
      const int64_t position = block * kBlock + i;
      if (position < first_position(diagonal) || position > last_position(diagonal)) continue;
      C* const node = record(diagonal, position);
      node[kBlankPosterior] = blanks[i];
      node[kLabelPosterior] = labels[i];
      for (int d = 0; d < durations(); ++d) node[kDurationPosteriors + d] = static_cast<C>(of_duration[d][i]);
    }
    return of_token[0] + of_token[1];
  }

  /// Shares a block's posterior out among the arcs that enter it, and hands each part to the arc's diagonal.
  STERNWAY_INLINE void send_back(int64_t diagonal, int64_t block, Doubles posterior,
                                 const Doubles* shares) const {
    for (int k = 0; k < arc_count(); ++k)
      ring<Doubles>(diagonal - arc(k).frames - arc(k).positions, block)[k] = posterior * shares[k];
  }

  const Topology& topology_;
  const int64_t frames_;
  const int64_t positions_;
  C* const records_;
  const int64_t ring_mask_;
  /// The elements of one diagonal of the ring.
  const int64_t ring_row_;
  std::byte* const ring_;
};

/// Calls `body` with the sweeps that suit the lattice.
template <class C, class Body>
STERNWAY_INLINE auto with_sweeps(const TransducerLattice<C>& lattice, std::byte* memory, const Body& body) {
  return lattice.topology->durations > 0 ? body(Sweeps<C, true>(lattice, memory))
                                         : body(Sweeps<C, false>(lattice, memory));
}

template <class C>
int64_t memory_bytes(const TransducerLattice<C>& lattice, bool keeps_shares) {
  return with_sweeps(lattice, nullptr, [=](const auto& sweeps) { return sweeps.memory_bytes(keeps_shares); });
}

template <class C>
[[gnu::flatten]] ForwardSummary forward(const TransducerLattice<C>& lattice, bool keeps_shares,
                                        std::byte* memory) {
  return with_sweeps(lattice, memory, [=](const auto& sweeps) {
    return keeps_shares ? sweeps.template forward<true>() : sweeps.template forward<false>();
  });
}

template <class C>
[[gnu::flatten]] void backward(const TransducerLattice<C>& lattice, std::byte* memory) {
  with_sweeps(lattice, memory, [](const auto& sweeps) { sweeps.backward(); });
}

template <class C>
constexpr SweepLoops<C> kLoops{
    .memory_bytes = memory_bytes<C>, .forward = forward<C>, .backward = backward<C>};

}  // namespace
}  // namespace STERNWAY_ISA

template <>
const SweepLoopSet& compiled_loops<SweepLoopSet, STERNWAY_ISA::kInstructionSet>() {
  static constexpr SweepLoopSet kAll{STERNWAY_ISA::kLoops<float>, STERNWAY_ISA::kLoops<double>};
  return kAll;
}

}  // namespace sternway::cpu
