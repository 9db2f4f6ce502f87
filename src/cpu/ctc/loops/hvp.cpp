// A block is one vector of consecutive positions, as in exponents.h. The forward pass saves only the shares
// and their tangents, which are plain numbers, so the backward pass needs neither emissions nor exponents.
#include "cpu/ctc/loops/hvp.h"

#include "base/interrupt.h"
#include "cpu/ctc/loops/routes.h"
#include "cpu/simd/row_maximum.h"

namespace sternway::cpu {
namespace STERNWAY_ISA {
namespace {

template <class C>
double write_row(const HvpRows<C>& rows, int64_t frame) {
  using V = Vector<C>;
  constexpr int kWidth = kLanes<C>;
  const C* const x = rows.scores + frame * rows.score_stride;
  const C* const v = rows.vector + frame * rows.vector_stride;
  C* const out = rows.product + frame * rows.product_stride;
  const int64_t whole = rows.classes / kWidth * kWidth;
  const int64_t rest = rows.classes - whole;
  if (!rows.from_logits) {
    IntsOf<V> valid = load_partial(x + whole, rest) < kInfinity<C>;
    for (int64_t i = 0; i < whole; i += kWidth) valid &= load(x + i) < kInfinity<C>;
    std::memset(out, 0, rows.classes * sizeof(C));
    return all_lanes(valid) ? 0 : __builtin_nan("");
  }
  // The exponentials wait in the product's own row.
  const V offset = offset_for(broadcast<V>(max_of(x, rows.classes)));
  const V last = exp_nonpositive(load_partial(x + whole, rest, -kInfinity<C>) + offset);
  V sum = last;
  V weighted = last * load_partial(v + whole, rest);
  const auto exponentiate = [&]<int N>(int64_t first) __attribute__((always_inline)) {
    V exps[N];
    STERNWAY_UNROLL
    for (int k = 0; k < N; ++k) exps[k] = load(x + first + k * kWidth) + offset;
    exp_nonpositive(exps);
    sum += sum_of(exps);
    STERNWAY_UNROLL
    for (int k = 0; k < N; ++k) {
      const int64_t i = first + k * kWidth;
      if (k * kVectorBytes % kCacheLineBytes == 0) {
        prefetch(x, rows.score_stride + i);
        prefetch(v, rows.vector_stride + i);
        prefetch(out, rows.product_stride + i);
      }
      store(out + i, exps[k]);
      exps[k] *= load(v + i);
    }
    weighted += sum_of(exps);
  };
  int64_t done = 0;
  for (; done + 4 * kWidth <= whole; done += 4 * kWidth) exponentiate.template operator()<4>(done);
  for (; done < whole; done += kWidth) exponentiate.template operator()<1>(done);

  const C mean = reduce_sum(weighted) / reduce_sum(sum);
  const C factor = rows.scale / reduce_sum(sum);
  for (int64_t i = 0; i < whole; i += kWidth) store(out + i, load(out + i) * (load(v + i) - mean) * factor);
  store_partial(out + whole, last * (load_partial(v + whole, rest) - mean) * factor, rest);
  return mean;
}

template <class C>
class HvpLattice {
  using W = Weights<C>;
  using V = Vector<C>;
  using I = IntsOf<V>;
  static constexpr int kWidth = kLanes<C>;

 public:
  static int64_t bytes(const LatticeShape& shape) { return HvpLattice({}, shape, 0).arena_.next; }

  static HvpOutcome solve(const HvpRows<C>& rows, const LatticeShape& shape, std::uintptr_t memory) {
    return HvpLattice(rows, shape, memory).run();
  }

 private:
  /// Alpha and the mean of a vector of states. Means are of v less the blank's, which keeps them small.
  struct Paths {
    W weight;
    V mean;
  };
  struct States {
    Paths blank;
    Paths label;
  };
  /// A number and its tangent.
  struct Dual {
    V value;
    V tangent;

    STERNWAY_INLINE Dual operator+(Dual b) const { return {value + b.value, tangent + b.tangent}; }
    STERNWAY_INLINE Dual operator-(Dual b) const { return {value - b.value, tangent - b.tangent}; }
    STERNWAY_INLINE Dual operator*(Dual b) const {
      return {value * b.value, fma(tangent, b.value, value * b.tangent)};
    }
    STERNWAY_INLINE Dual where(I mask) const { return {keep(mask, value), keep(mask, tangent)}; }
  };
  /// `ArrivalShares` on the way forward, and `StatePosteriors` on the way back.
  struct Duals {
    Dual blank;
    Dual label;
  };

  /// Places the arrays, and touches none of them.
  HvpLattice(const HvpRows<C>& rows, const LatticeShape& shape, std::uintptr_t memory)
      : rows_(rows), shape_(shape), arena_{memory} {}

  HvpOutcome run() {
    const std::int32_t* const slots = shape_.slot_of_position;
    for (std::uint64_t u = 0, end = blocks_ * kWidth; u < end; ++u)
      skips_[u / kWidth][u % kWidth] = u > 0 && slots[u] != slots[u - 1] ? -1 : 0;
    for (int64_t block = 0; block < blocks_; ++block) alpha_[block] = {{W::zero(), V{}}, {W::zero(), V{}}};
    alpha_[0].blank.weight.exponent[0] = 0;

    // Each segment but the last is taken forward again, from a checkpoint, before it is taken back.
    const std::size_t state_bytes = blocks_ * sizeof(States);
    for (int64_t segment = 0; segment < segments_; ++segment) {
      if (segment + 1 < segments_) std::memcpy(checkpoints_ + segment * blocks_, alpha_, state_bytes);
      forward_segment(segment, true);
    }
    start_backward();
    for (int64_t segment = segments_ - 1; segment >= 0; --segment) {
      if (segment + 1 < segments_) {
        std::memcpy(alpha_, checkpoints_ + segment * blocks_, state_bytes);
        forward_segment(segment, false);
      }
      for (int64_t index = tiles_in(segment) - 1; index >= 0; --index) backward_tile(tile_at(segment, index));
    }
    return outcome_;
  }

  struct Part {
    int64_t first_frame;
    int frames;
    /// The blocks that a path can have reached and can still finish from.
    int64_t first_block;
    int64_t blocks;
    /// By slot: the posterior's tangent, less the softmax's part of the product if every class has a slot.
    V* changes;
  };

  int64_t tiles_in(int64_t segment) const {
    return (min(shape_.saved_frames, shape_.frames - segment * shape_.saved_frames) - 1) / kWidth + 1;
  }

  Part tile_at(int64_t segment, int64_t index) const {
    const int64_t frame = segment * shape_.saved_frames + index * kWidth;
    const int64_t frames = min<int64_t>(kWidth, shape_.frames - frame);
    const int64_t first_block = max<int64_t>(shape_.labels - shape_.frames + frame - 1, 0) / kWidth;
    return {.first_frame = frame,
            .frames = static_cast<int>(frames),
            .first_block = first_block,
            .blocks = min(shape_.labels, frame + frames) / kWidth + 1 - first_block,
            .changes = changes_ + index * shape_.slots};
  }

  void forward_segment(int64_t segment, bool is_first_pass) {
    saved_end_ = saved_;
    for (int64_t index = 0; index < tiles_in(segment); ++index) {
      const Part tile = tile_at(segment, index);
      unchecked_work_ += kWidth * (rows_.classes + shape_.labels);
      if (unchecked_work_ > kNanosecondsPerInterruptCheck) {
        unchecked_work_ = 0;
        check_interrupt();
      }
      for (int f = 0; is_first_pass && rows_.class_of_slot != nullptr && f < tile.frames; ++f)
        outcome_.slope += write_row(rows_, tile.first_frame + f);
      const V slopes = read_slots(tile);
      if (is_first_pass) outcome_.slope += reduce_sum(keep(first_lanes<V>(tile.frames), slopes));
      gather_positions(tile);
      forward_frames(tile);
    }
  }

  /// Fills in each slot's emissions, its v less the blank's, and its `changes`. Returns each frame's part of
  /// the slope, but for what `write_row` and the means give.
  [[gnu::noinline]] V read_slots(const Part& tile) {
    const int slots = shape_.slots;
    const bool all_classes = rows_.class_of_slot == nullptr;
    C shifts[kWidth];
    C sums[kWidth];
    const auto tile_of = [&](const C* rows, int64_t stride) {
      return ScoreTile<C>{.rows = rows + tile.first_frame * stride,
                          .stride = stride,
                          .ahead = all_classes ? 2 * kWidth * stride : 0,
                          .class_of_slot = rows_.class_of_slot,
                          .exps = nullptr,
                          .exps_stride = 0,
                          .mask_shift = nullptr,
                          .shifts = shifts,
                          .sums = sums};
    };
    W* const emissions = emissions_;
    V* const v = vector_;
    outcome_.met_deep_score |=
        !Tiles<C>::emit(tile_of(rows_.scores, rows_.score_stride), tile.frames, shape_, emissions);
    (all_classes ? Tiles<C>::template load_all_classes<V>
                 : Tiles<C>::template load_target_classes<V>)(tile_of(rows_.vector, rows_.vector_stride),
                                                              tile.frames, slots, v);
    const V of_blank = v[shape_.blank_slot];
    V* const changes = tile.changes;
    if (!all_classes || !rows_.from_logits) {
      for (int slot = 0; slot < slots; ++slot) {
        v[slot] -= of_blank;
        changes[slot] = V{};
      }
      return load(sums) * 0 - of_blank;  // a sum is NaN where a score is invalid
    }
    const V normaliser = 1 / load(sums);
    V mean{};
    for (int slot = 0; slot < slots; ++slot) {
      v[slot] -= of_blank;
      changes[slot] = Tiles<C>::value_of(emissions[slot]) * normaliser;
      mean = fma(changes[slot], v[slot], mean);
    }
    for (int slot = 0; slot < slots; ++slot) changes[slot] *= mean - v[slot];
    return mean;
  }

  /// Gathers each label's emissions and v into `by_position_`, transposed so that positions lie in the lanes.
  [[gnu::noinline]] void gather_positions(const Part& tile) const {
    const std::int32_t* slots = shape_.slot_of_position + tile.first_block * kWidth;
    const W* const emissions = emissions_;
    const V* const v = vector_;
    Paths* block = by_position_;
    const auto gather = [&](const auto& read, const auto& write) __attribute__((always_inline)) {
      V square[kWidth];
      STERNWAY_UNROLL
      for (int i = 0; i < kWidth; ++i) square[i] = bits_as<V>(read(slots[i]));
      transpose(square);
      STERNWAY_UNROLL
      for (int f = 0; f < kWidth; ++f) store_bits(write(block[f]), square[f]);
    };
    for (int64_t left = tile.blocks; left > 0; --left, slots += kWidth, block += kWidth) {
      gather([&](int slot) { return emissions[slot].mantissa; },
             [](Paths& to) { return &to.weight.mantissa; });
      gather([&](int slot) { return emissions[slot].exponent; },
             [](Paths& to) { return &to.weight.exponent; });
      gather([&](int slot) { return v[slot]; }, [](Paths& to) { return &to.mean; });
    }
  }

  /// The paths of both together. `share` gets that of `second`.
  STERNWAY_INLINE static Paths mix(const Paths& first, const Paths& second, Dual& share) {
    const I top = max(first.weight.exponent, second.weight.exponent);
    const V of_second = second.weight.in_units_of(top);
    const V total = first.weight.in_units_of(top) + of_second;
    const V part = of_second / total;
    const V step = part * (second.mean - first.mean);
    share = {part, fma(-part, step, step)};
    return {{total, top}, first.mean + step};
  }

  [[gnu::noinline]] void forward_frames(const Part& tile) {
    const int64_t count = tile.blocks;
    States* const alpha = alpha_ + tile.first_block;
    const I* const skips = skips_ + tile.first_block;
    const Paths* const by_position = by_position_;
    const W& of_blank = emissions_[shape_.blank_slot];
    Duals* saved = saved_end_;
    for (int f = 0, frames = tile.frames; f < frames; ++f) {
      const W blank = of_blank.lane(f);
      Paths left{W::zero(), V{}};
      for (int64_t block = 0; block < count; ++block, ++saved) {
        const States now = alpha[block];
        const Paths before{W::template window<kWidth - 1>(left.weight, now.label.weight),
                           slide<kWidth - 1>(left.mean, now.label.mean)};
        left = now.label;
        const Paths into_blank = mix(now.blank, before, saved->blank);
        const Paths entering{W::select(skips[block], into_blank.weight, now.blank.weight),
                             skips[block] < 0 ? into_blank.mean : now.blank.mean};
        const Paths into_label = mix(now.label, entering, saved->label);
        const Paths& emitted = by_position[block * kWidth + f];
        alpha[block] = {{into_blank.weight * blank, into_blank.mean},
                        {into_label.weight * emitted.weight, into_label.mean + emitted.mean}};
      }
    }
    saved_end_ = saved;
    for (int64_t block = 0; block < count; ++block) {
      alpha[block].blank.weight = alpha[block].blank.weight.normalised();
      alpha[block].label.weight = alpha[block].label.weight.normalised();
    }
  }

  /// Paths end in the last blank or the last label, which share the posterior between them.
  void start_backward() {
    const int64_t end = shape_.labels;
    const int64_t last = max<int64_t>(end - 1, 0);
    const auto at = [](const Paths& paths, int64_t u) {
      return Paths{paths.weight.lane(u % kWidth), broadcast<V>(paths.mean[u % kWidth])};
    };
    Dual share{};
    const Paths all = mix(at(alpha_[end / kWidth].blank, end),
                          end > 0 ? at(alpha_[last / kWidth].label, last) : Paths{W::zero(), V{}}, share);
    outcome_.total = {all.weight.mantissa[0], all.weight.exponent[0]};
    outcome_.slope -= all.mean[0];
    const auto lane_of = [](int64_t u) {
      return bits_as<I>(lane_numbers<I>() == static_cast<Lane<I>>(u % kWidth));
    };
    for (int64_t block = 0; block < blocks_; ++block) posteriors_[block] = Duals{};
    posteriors_[last / kWidth].label = share.where(lane_of(last));
    posteriors_[end / kWidth].blank = (Dual{broadcast<V>(1), V{}} - share).where(lane_of(end));
  }

  /// `flow_back` on numbers with tangents. Leaves the tangent of each label's posterior in `by_position_`.
  [[gnu::noinline]] void backward_frames(const Part& tile) {
    const int64_t count = tile.blocks;
    Duals* const posteriors = posteriors_ + tile.first_block;
    const I* const skips = skips_ + tile.first_block;
    Paths* const by_position = by_position_;
    Duals* shares = saved_end_;
    for (int f = tile.frames - 1; f >= 0; --f) {
      Dual right{};
      for (int64_t block = count - 1; block >= 0; --block) {
        --shares;
        const Duals now = posteriors[block];
        by_position[block * kWidth + f].mean = now.label.tangent;
        const Dual arrived = now.label * shares->label;
        const Dual through_sum = now.blank + arrived.where(skips[block]);
        const Dual to_left = through_sum * shares->blank;
        const Dual from_right{slide<1>(to_left.value, right.value), slide<1>(to_left.tangent, right.tangent)};
        right = to_left;
        posteriors[block] = {through_sum - to_left + arrived.where(~skips[block]),
                             now.label - arrived + from_right};
      }
    }
    saved_end_ = shares;
  }

  void backward_tile(const Part& tile) {
    backward_frames(tile);
    // The posteriors of a frame add up to 1, so the blank's tangent is minus those of the labels.
    const std::int32_t* slots = shape_.slot_of_position + tile.first_block * kWidth;
    const Paths* block = by_position_;
    V* const changes = tile.changes;
    V of_labels{};
    for (int64_t left = tile.blocks; left > 0; --left, slots += kWidth, block += kWidth) {
      V square[kWidth];
      STERNWAY_UNROLL
      for (int f = 0; f < kWidth; ++f) square[f] = block[f].mean;
      transpose(square);
      STERNWAY_UNROLL
      for (int i = 0; i < kWidth; ++i) {
        changes[slots[i]] += square[i];
        of_labels += square[i];
      }
    }
    changes[shape_.blank_slot] -= of_labels;
    write_changes(tile);
  }

  void write_changes(const Part& tile) const {
    const int64_t stride = rows_.product_stride;
    C* const product = rows_.product + tile.first_frame * stride;
    if (rows_.class_of_slot == nullptr) {
      // Without sums, a gradient is minus its posteriors. The emissions need only be finite.
      for (int slot = 0; slot < shape_.slots; ++slot) vector_[slot] = V{};
      const GradTile<C> rows{.rows = product,
                             .stride = stride,
                             .ahead = -2 * kWidth * stride,
                             .sums = nullptr,
                             .posteriors = reinterpret_cast<const C*>(tile.changes),
                             .grad_scale = rows_.scale};
      return Tiles<C>::write_gradient(rows, tile.frames, shape_.slots, vector_);
    }
    const std::int32_t* const classes = rows_.class_of_slot;
    const C scale = rows_.scale;
    for (int f = 0; f < tile.frames; ++f) {
      C* const row = product + f * stride;
      const C* const changes = reinterpret_cast<const C*>(tile.changes) + f;
      for (int64_t slot = 0, slots = shape_.slots; slot < slots; ++slot) {
        prefetch(row, classes[slot] - kWidth * stride);
        row[classes[slot]] -= scale * changes[slot * kWidth];
      }
    }
  }

  const HvpRows<C> rows_;
  const LatticeShape& shape_;
  Arena arena_;
  const int64_t blocks_ = shape_.labels / kWidth + 1;
  const int64_t segments_ = (shape_.frames - 1) / shape_.saved_frames + 1;
  /// By block, all ones where a path may come straight from the label before.
  I* const skips_ = arena_.take<I>(blocks_);
  States* const alpha_ = arena_.take<States>(blocks_);
  Duals* const posteriors_ = arena_.take<Duals>(blocks_);
  /// These two are by slot, for the current tile.
  W* const emissions_ = arena_.take<W>(shape_.slots);
  V* const vector_ = arena_.take<V>(shape_.slots);
  /// [the tile's blocks, frames]
  Paths* const by_position_ = arena_.take<Paths>(blocks_ * kWidth);
  /// [the segment's tiles, slots]
  V* const changes_ = arena_.take<V>(shape_.saved_frames / kWidth * shape_.slots);
  /// A stack of the segment's shares: the forward pass pushes each frame's, and the backward pass pops them.
  Duals* const saved_ = arena_.take<Duals>(shape_.saved_frames * blocks_);
  Duals* saved_end_ = saved_;
  States* const checkpoints_ = arena_.take<States>((segments_ - 1) * blocks_);
  HvpOutcome outcome_{};
  int64_t unchecked_work_ = 0;
};

template <class C>
constexpr HvpLoops<C> kLoopsFor{HvpLattice<C>::bytes, HvpLattice<C>::solve, write_row<C>};
constexpr HvpLoopSet kLoops{kLoopsFor<float>, kLoopsFor<double>};

}  // namespace
}  // namespace STERNWAY_ISA

template <>
const HvpLoopSet& compiled_loops<HvpLoopSet, STERNWAY_ISA::kInstructionSet>() {
  return STERNWAY_ISA::kLoops;
}

}  // namespace sternway::cpu
