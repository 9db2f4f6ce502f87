#pragma once

// CTC's alpha and beta recursions over one tile, on the ratio route; table.h defines the terms. Every
// emission is divided by the blank's, which leaves a ratio q[u] for each label and 1 for the blank. With b
// and l for the blank and label states, and skip[u] = 1 where label u differs from label u-1, a step to the
// next frame (alpha) or the previous one (beta) is
//     alpha:  b'[u] = b[u] + l[u-1]     l'[u] = (l[u] + b[u] + skip[u] * l[u-1]) * q[u]
//     beta:   b'[u] = b[u] + g[u]       l'[u] = g[u] + b[u+1] + skip[u+1] * g[u+1],  where g = l * q
//
// States are doubles. Each lane holds N consecutive positions, which share a scale: the true alpha is the
// stored one times 2^exponent. Position u-1 is then mostly in the same lane of the vector before, and only
// one vector in N needs a shift across lanes. For N = 2 and four lanes:
//
//                   block 0          block 1
//     vector 0   [u0 u2 u4 u6]   [u8 u10 u12 u14]
//     vector 1   [u1 u3 u5 u7]   [u9 u11 u13 u15]
//     exponent   [e0 e1 e2 e3]   [e4 e5  e6  e7 ]
//
// Each lane is rescaled by its smallest blank every few frames. That is enough to rule out underflow, since
// b'[u] >= b[u] and l'[u] >= q[u] * b[u]. Overflow is checked for, and makes the route give up.
//
// Beta is d log(total weight) / d stored alpha. So it needs no scale, and alpha * beta is the posterior.
#include "cpu/ctc/loops/routes.h"

namespace sternway::cpu::STERNWAY_ISA {

template <int N>
class RatioLattice {
  using V = Doubles;
  using Part = LatticePart<RatioLattice>;
  static constexpr int kWidth = kLanes<double>;
  static constexpr int kFrames = kLanes<float>;  // of a tile
  static constexpr int kBias = Format<double>::kExponentBias;
  /// Alpha is rescaled at the start of each period of so many frames.
  static constexpr int kPeriod = kFrames < 8 ? kFrames : 8;
  static constexpr int kPeriods = kFrames / kPeriod;
  /// Rescaling takes a lane's smallest blank to 2^-kHeadroom. A label can be one ratio below that, and must
  /// still be a normal number after a period of the smallest ratios.
  static constexpr int kHeadroom = 200;
  static_assert(kLargestRatio == 0x1p90F && kHeadroom + (1 + kPeriod) * 90 <= 1022);
  /// Upper bound on alpha. A beta that underflows is below 2^-1022, so the posterior lost is below 2^-52.
  static constexpr double kLargestAlpha = 0x1p970;

  struct Rescaling {
    /// What alpha was multiplied by; 0 in a lane that no path has reached.
    V factor;
    /// Converts an alpha from the scale of the lane on the left to that of this lane.
    V from_left;
  };

 public:
  static constexpr int kPositions = N * kWidth;
  static constexpr int kSavedPerBlock = 1;
  using Emission = Floats;

  /// A block's alpha, or its beta, which leaves `exponent` unused.
  struct States {
    V blank[N];
    V label[N];
    Int64s exponent;
  };

  /// A block's label alpha over a tile, for the backward pass. The blank's posterior needs no alpha.
  struct Saved {
    V label[kFrames][N];
    Rescaling rescalings[kPeriods];
  };

  STERNWAY_INLINE RatioLattice(const LatticeShape& shape, int64_t blocks, Arena& arena)
      : shape_(shape), blocks_(blocks), labels_(arena.take<Labels>(blocks)) {}

  /// Lays the target out by block, and puts all of alpha in the first blank.
  [[gnu::noinline]] void start_forward(States* alpha) const {
    const std::int32_t* const slots = shape_.slot_of_position;
    for (int64_t block = 0, blocks = blocks_; block < blocks; ++block) {
      Labels& labels = labels_[block];
      alpha[block] = States{};
      for (int k = 0; k < kPositions; ++k) {
        const int64_t u = block * kPositions + k % kWidth * N + k / kWidth;
        labels.skip[k / kWidth][k % kWidth] = u > 0 && slots[u] != slots[u - 1] ? 1 : 0;
        labels.slot_offset[k / kWidth][k % kWidth] = slots[u] * kWidth;
      }
    }
    alpha[0].blank[0][0] = 1;
  }

  bool forward(const Tile& tile, const Part& part) const {
    return tile.saved ? forward_blocks<true>(part) : forward_blocks<false>(part);
  }

  /// Returns the total weight, which is the alpha of the last blank and the last label, and sets their beta.
  [[gnu::noinline]] TotalWeight start_backward(const States* alpha, States* beta) const {
    for (int64_t block = 0, blocks = blocks_; block < blocks; ++block) beta[block] = States{};
    const auto lane = [](int64_t u) { return u % kPositions / N; };
    const int64_t end = shape_.labels;
    const int64_t exponent = alpha[end / kPositions].exponent[lane(end)];
    double total = alpha[end / kPositions].blank[end % N][lane(end)];
    if (end > 0) {
      const int64_t u = end - 1;
      const double to_scale = power(Int64s{} + (alpha[u / kPositions].exponent[lane(u)] - exponent))[0];
      total += alpha[u / kPositions].label[u % N][lane(u)] * to_scale;
      beta[u / kPositions].label[u % N][lane(u)] = to_scale / total;
    }
    beta[end / kPositions].blank[end % N][lane(end)] = 1 / total;
    return {total, exponent};
  }

  /// Takes beta back over the tile, block by block from the right, and adds up the labels' posteriors by
  /// slot. The blank's is 1 minus their sum. Returns false if that sum is NaN or clearly above 1.
  [[gnu::noinline]] bool backward(const Tile& /*tile*/, const Part& given, Floats* posteriors) const {
    const Part part = given;  // a copy, since vector stores may alias `given` and force reloads
    const Labels* const labels = labels_;
    const int slots = shape_.slots;
    for (int slot = 0; slot < slots; ++slot) posteriors[slot] = Floats{};
    V edge[kFrames];
    clear(edge);
    for (int64_t block = part.end_block - 1; block >= part.first_block; --block) {
      ByPosition values;
      gather_ratios(part.emissions, labels[block], values);
      backward_block(part.states[block], part.saved[block - part.first_block], labels[block].skip,
                     part.frames, edge, values);
      scatter_posteriors(values, labels[block], posteriors);
    }
    Floats of_labels = slots % 2 != 0 ? posteriors[slots - 1] : Floats{};
#pragma GCC unroll 2
    for (int slot = 1; slot < slots; slot += 2) of_labels += posteriors[slot - 1] + posteriors[slot];
    posteriors[shape_.blank_slot] = max(Floats{}, 1 - of_labels);
    // This catches overflow in the beta of a state that no path has reached yet, which spreads as NaN.
    return all_lanes((of_labels < 1.001F) | ~first_lanes<Floats>(part.frames));
  }

 private:
  /// A block's labels, by vector and lane.
  struct Labels {
    V skip[N];
    /// Where the label's slot is in an array of `Floats`, in steps of 8 bytes, which an address can scale by.
    std::uint32_t slot_offset[N][kWidth];
  };

  STERNWAY_INLINE static Floats& slot_at(Floats* by_slot, std::size_t offset) {
    return *reinterpret_cast<Floats*>(reinterpret_cast<char*>(by_slot) + 8 * offset);
  }

  /// A float (a ratio or a posterior) for each position of a block and each frame of a tile. The kWidth
  /// floats for one vector of doubles fill half a vector. Transposing each half on its own saves the
  /// costliest shuffles, but leaves the frames in the order 0, kWidth, 1, kWidth + 1, ...; `at` undoes that.
  struct ByPosition {
    using Half = Vector<float, kWidth>;

    STERNWAY_INLINE Half& at(int vector, int64_t frame) {
      static constexpr auto kOrder = [] {
        struct {
          std::uint8_t floats_before[kFrames];
        } order{};
        for (int f = 0; f < kFrames; ++f) order.floats_before[f] = (f % kWidth * 2 + f / kWidth) * kWidth;
        return order;
      }();
      return *reinterpret_cast<Half*>(reinterpret_cast<float*>(halves[vector]) + kOrder.floats_before[frame]);
    }

    alignas(kVectorBytes) Half halves[N][kFrames];
  };

  /// 2^exponent, or 0 or infinity where that is no normal number.
  STERNWAY_INLINE static V power(Int64s exponent) {
    return power_of_two<V>(min(max(exponent + kBias, Int64s{}), Int64s{} + (2 * kBias + 1)));
  }

  /// Zeroes vectors with plain stores. GCC's string instruction takes longer to start than these to finish.
  STERNWAY_INLINE static void clear(V (&vectors)[kFrames]) {
    V zero{};
    asm("" : "+m"(zero));
    STERNWAY_UNROLL
    for (V& each : vectors) each = zero;
  }

  /// Copies vector by vector. GCC would copy the whole struct through memory, 16 bytes at a time.
  STERNWAY_INLINE static void copy(const States& from, States& to) {
    STERNWAY_UNROLL
    for (int j = 0; j < N; ++j) {
      to.blank[j] = from.blank[j];
      to.label[j] = from.label[j];
    }
    to.exponent = from.exponent;
  }

  /// Gathers the ratios of a block's labels, transposed so that positions lie in the lanes. Returns the
  /// smallest of each frame, for the underflow check.
  STERNWAY_INLINE static Floats gather_ratios(Floats* by_slot, const Labels& labels, ByPosition& ratios) {
    Floats smallest = broadcast<Floats>(1);
    STERNWAY_UNROLL
    for (int j = 0; j < N; ++j) {
      Floats rows[kWidth];
      STERNWAY_UNROLL
      for (int i = 0; i < kWidth; ++i) {
        rows[i] = slot_at(by_slot, labels.slot_offset[j][i]);
        smallest = min(smallest, rows[i]);
      }
      transpose_squares<kWidth>(rows);
      STERNWAY_UNROLL
      for (int i = 0; i < kWidth; ++i) store_bits(&ratios.halves[j][2 * i], rows[i]);
    }
    return smallest;
  }

  /// Transposes a block's posteriors back, and adds each to its label's slot.
  STERNWAY_INLINE static void scatter_posteriors(const ByPosition& posteriors, const Labels& labels,
                                                 Floats* by_slot) {
    STERNWAY_UNROLL
    for (int j = 0; j < N; ++j) {
      const auto& halves = posteriors.halves[j];
      Floats rows[kWidth];
      // Loads the halves separately: one wide load of two recent stores would stall on store forwarding.
      STERNWAY_UNROLL
      for (int i = 0; i < kWidth; ++i) rows[i] = join_halves(halves[2 * i], halves[2 * i + 1]);
      transpose_squares<kWidth>(rows);
      STERNWAY_UNROLL
      for (int i = 0; i < kWidth; ++i) {
        std::size_t offset = labels.slot_offset[j][i];
        const Floats sum = slot_at(by_slot, offset) + rows[i];
        asm("" : "+r"(offset));  // or GCC would spend an instruction on the address
        slot_at(by_slot, offset) = sum;
      }
    }
  }

  /// Multiplies each lane of `alpha` by the power of two that takes its smallest nonzero blank to about
  /// 2^-kHeadroom. `left` holds the exponents of the block before, and gets those of this one.
  STERNWAY_INLINE static Rescaling rescale(States& alpha, Int64s& left) {
    V smallest = alpha.blank[0];
    STERNWAY_UNROLL
    for (int j = 1; j < N; ++j) smallest = min(smallest, alpha.blank[j]);
    const bool all_reached = all_lanes(smallest > 0);
    if (!all_reached) {
      smallest = alpha.blank[0];
      STERNWAY_UNROLL
      for (int j = 1; j < N; ++j) smallest = alpha.blank[j] > 0 ? min(smallest, alpha.blank[j]) : smallest;
    }
    // `rise` is how far the exponent goes up. The cap of 2^820 keeps the factor, 2^-rise, a normal number.
    const auto bits = bits_as<BitsOf<V>>(min(smallest, broadcast<V>(0x1p820)));
    const Int64s rise = bits_as<Int64s>(bits >> Format<double>::kMantissaBits) + (kHeadroom - kBias);
    V factor = power_of_two<V>(kBias - rise);
    alpha.exponent += rise;
    if (!all_reached) {
      const auto reached = smallest > 0;
      factor = keep(reached, factor);
      // Unreached lanes copy the exponent of the lane on their left, since paths will enter from there.
      STERNWAY_UNROLL
      for (int lane = 0; lane < kWidth; ++lane)
        alpha.exponent = reached ? alpha.exponent : slide<kWidth - 1>(left, alpha.exponent);
    }
    STERNWAY_UNROLL
    for (int j = 0; j < N; ++j) {
      alpha.blank[j] *= factor;
      alpha.label[j] *= factor;
    }
    const V from_left = power(slide<kWidth - 1>(left, alpha.exponent) - alpha.exponent);
    left = alpha.exponent;
    return {factor, from_left};
  }

  /// Advances alpha over the tile, block by block from the left, each in registers for all its frames.
  /// Returns false if alpha grows too large, or if a ratio or a `from_left` is too small.
  template <bool Save>
  [[gnu::noinline]] bool forward_blocks(const Part& given) const {
    const Part part = given;
    const Labels* const labels = labels_;
    // What each block leaves for the next: its last vector of labels by frame, and its exponents by period.
    V edge[kFrames];
    clear(edge);
    Int64s left[kPeriods];
    for (Int64s& exponent : left) exponent = Int64s{} + part.states[part.first_block].exponent[0];
    Floats smallest_ratio = broadcast<Floats>(1);
    V smallest_from_left = broadcast<V>(1);
    // At least as large as any alpha. A sum, unlike a maximum, keeps NaN.
    V bound{};
    for (int64_t block = part.first_block; block < part.end_block; ++block) {
      Saved* const saved = Save ? part.saved + (block - part.first_block) : nullptr;
      ByPosition ratios;
      smallest_ratio = min(smallest_ratio, gather_ratios(part.emissions, labels[block], ratios));
      const V* const skip = labels[block].skip;
      States alpha;
      copy(part.states[block], alpha);
      for (int period = 0; period < kPeriods && period * kPeriod < part.frames; ++period) {
        const auto [factor, from_left] = rescale(alpha, left[period]);
        if constexpr (Save) saved->rescalings[period] = {factor, from_left};
        smallest_from_left = min(smallest_from_left, from_left);
        const V first_skip = skip[0] * from_left;
        for (int64_t f = period * kPeriod, end = min<int64_t>(f + kPeriod, part.frames); f < end; ++f) {
          // l[u-1] for vector 0: the last vector shifted by one lane, with lane 0 from the block before.
          const V entering = slide<kWidth - 1>(edge[f], alpha.label[N - 1]);
          edge[f] = alpha.label[N - 1];
          bound += alpha.label[N - 1];
          STERNWAY_UNROLL
          for (int j = N - 1; j > 0; --j) {
            alpha.label[j] = fma(skip[j], alpha.label[j - 1], alpha.label[j] + alpha.blank[j]) *
                             widen_floats(ratios.at(j, f));
            alpha.blank[j] += alpha.label[j - 1];
          }
          alpha.label[0] =
              fma(first_skip, entering, alpha.label[0] + alpha.blank[0]) * widen_floats(ratios.at(0, f));
          alpha.blank[0] = fma(from_left, entering, alpha.blank[0]);
          STERNWAY_UNROLL
          for (int j = 0; Save && j < N; ++j) saved->label[f][j] = alpha.label[j];
        }
        // Adds the period's final states to `bound`. That covers labels j < N - 1 of its earlier frames too:
        // each was added to blank j + 1, which never falls.
        V sum = alpha.blank[0] + alpha.label[0];
        STERNWAY_UNROLL
        for (int j = 1; j < N; ++j) sum += alpha.blank[j] + alpha.label[j];
        bound += sum;
      }
      copy(alpha, part.states[block]);
    }
    return all_lanes((bound < kLargestAlpha) & (smallest_from_left > 0)) &&
           all_lanes(smallest_ratio >= 1 / kLargestRatio);
  }

  /// Takes one block's beta back over the tile, and replaces each ratio in `values` by its label's posterior.
  /// `edge` holds, by frame, what flows in from the block on the right, and gets what flows out to the left.
  STERNWAY_INLINE static void backward_block(States& stored, const Saved& alpha, const V* skip, int frames,
                                             V (&edge)[kFrames], ByPosition& values) {
    States beta;
    copy(stored, beta);
    for (int period = kPeriods == 1 ? 0 : (frames - 1) / kPeriod; period >= 0; --period) {
      const V from_left = alpha.rescalings[period].from_left;
      for (int64_t f = min((period + 1) * kPeriod, frames) - 1; f >= period * kPeriod; --f) {
        STERNWAY_UNROLL
        for (int j = 0; j < N; ++j) {
          auto& value = values.at(j, f);
          const V posterior = beta.label[j] * alpha.label[f][j];
          beta.label[j] *= widen_floats(value);
          value = convert_lanes<float>(posterior);
        }
        const V leaving = fma(skip[0], beta.label[0], beta.blank[0]) * from_left;
        STERNWAY_UNROLL
        for (int j = 0; j < N - 1; ++j) {
          beta.blank[j] += beta.label[j];
          beta.label[j] = fma(skip[j + 1], beta.label[j + 1], beta.label[j] + beta.blank[j + 1]);
        }
        beta.blank[N - 1] += beta.label[N - 1];
        beta.label[N - 1] += slide<1>(leaving, edge[f]);
        edge[f] = leaving;
      }
      // The chain rule through `rescale`.
      STERNWAY_UNROLL
      for (int j = 0; j < N; ++j) {
        beta.blank[j] *= alpha.rescalings[period].factor;
        beta.label[j] *= alpha.rescalings[period].factor;
      }
    }
    copy(beta, stored);
  }

  const LatticeShape& shape_;
  int64_t blocks_;
  Labels* labels_;
};

}  // namespace sternway::cpu::STERNWAY_ISA
