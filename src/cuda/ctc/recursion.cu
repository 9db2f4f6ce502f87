// One block runs one direction of one sequence; the backward one is the forward one on reversed frames and
// labels. A thread keeps two positions in registers, and gets its left neighbour's label state by a shuffle.
//
// A state moves right by at most one position a frame. So a warp that also computes the 8 positions before
// its own, its halo, needs nothing from another warp for 8 frames, and a chunk is straight code with one
// barrier. A target that is longer than the block is taken in strips, each over all frames of the
// segment.
#include "cuda/ctc/plan.cuh"

namespace sternway::cuda {
namespace {

constexpr int kHaloLanes = kFramesPerChunk / 2;
constexpr int kOwnPositions = 2 * (kWarp - kHaloLanes);
template <class C, bool InSegments = false>
constexpr int kMostWarps = kLongestStrip<C, InSegments> / kOwnPositions;
constexpr int kHalfChunk = kFramesPerChunk / 2;

template <class C>
struct alignas(16) Pair {
  Weight<C> first;
  Weight<C> second;
};

template <class C>
struct States {
  Pair<C> blanks;
  Pair<C> labels;
};

/// Loaded half a chunk ahead of their use.
template <class C>
struct Emissions {
  Weight<C> blank[kHalfChunk];
  Weight<C> first[kHalfChunk];
  Weight<C> second[kHalfChunk];
};

/// One thread's part in one strip.
template <class C>
class StripWalker {
 public:
  using W = Weight<C>;

  __device__ StripWalker(const CtcPlan<C>& plan, const Sequence& sequence, int direction, int position,
                         int64_t chunks, bool for_gradient)
      : backward_(direction == 1),
        chunks_(chunks),
        emission_step_(backward_ ? -sequence.slots : sequence.slots),
        state_step_(backward_ ? -sequence.positions() : sequence.positions()),
        keeps_(for_gradient && thread_index() % kWarp >= kHaloLanes && position <= sequence.labels) {
    const int labels = sequence.labels;
    const auto slot_at = [&](int u) {
      return u < 0 || u >= labels
                 ? 0
                 : plan.slot_of_label[sequence.first_position + (backward_ ? labels - 1 - u : u)];
    };
    const int64_t frame = backward_ ? chunks_ * kFramesPerChunk - 1 : 0;
    emissions_ = plan.emissions_of(sequence) + frame * sequence.slots - emission_step_;
    first_slot_ = slot_at(position);
    second_slot_ = slot_at(position + 1);
    first_skips_ = slot_at(position) != slot_at(position - 1);
    second_skips_ = slot_at(position + 1) != slot_at(position);
    label_states_ = plan.label_states_of(sequence, direction) + frame * sequence.positions() + position;
    blank_states_ = plan.blank_states_of(sequence, direction) +
                    frame / kFramesPerAnchor * sequence.positions() + position;
    states_ = {{position == 0 ? W::one() : W::zero(), W::zero()}, {W::zero(), W::zero()}};
  }

  /// Starts from a checkpoint instead of from the lattice's first state.
  __device__ void resume(const States<C>& states) { states_ = states; }

  /// `edges_in` and `edges_out` may be null.
  __device__ const States<C>& walk(int warps, const States<C>* edges_in, States<C>* edges_out) {
    static_assert(kFramesPerAnchor == 2 * kFramesPerChunk);
    const int lane = thread_index() % kWarp;
    const int warp = thread_index() / kWarp;
    Emissions<C> early = load();
    for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
      const Emissions<C> late = load();
      const bool has_anchor = keeps_ && (backward_ ? chunks_ - 1 - chunk : chunk) % 2 == 0;
      advance<0>(early, has_anchor && !backward_);
      if (chunk + 1 == chunks_) emission_step_ = 0;  // there is nothing more to load
      early = load();
      advance<kHalfChunk>(late, has_anchor && backward_);

      if (has_anchor) blank_states_ += state_step_;
      states_ = {{states_.blanks.first.normalised(), states_.blanks.second.normalised()},
                 {states_.labels.first.normalised(), states_.labels.second.normalised()}};

      // Chunks use two sets of halos in turn, so one barrier will do.
      States<C>* const halos = block_memory<States<C>>() + (chunk % 2 * kMostWarps<C> + warp) * kHaloLanes;
      if (const int last = lane - (kWarp - kHaloLanes); last >= 0) {
        if (warp + 1 < warps) halos[kHaloLanes + last] = states_;
        if (warp + 1 == warps && edges_out != nullptr) edges_out[chunk * kHaloLanes + last] = states_;
      }
      sync_warps(warps);
      if (lane < kHaloLanes && warp > 0) states_ = halos[lane];
      if (lane < kHaloLanes && warp == 0 && edges_in != nullptr)
        states_ = edges_in[chunk * kHaloLanes + lane];
    }
    return states_;
  }

 private:
  __device__ Emissions<C> load() {
    Emissions<C> loaded;
#pragma unroll
    for (int f = 0; f < kHalfChunk; ++f) {
      emissions_ += emission_step_;
      loaded.blank[f] = emissions_[0];
      loaded.first[f] = emissions_[first_slot_];
      loaded.second[f] = emissions_[second_slot_];
    }
    return loaded;
  }

  /// An anchor is the first frame of a chunk going forward, and so the last going backward.
  template <int First>
  __device__ void advance(const Emissions<C>& emissions, bool anchor) {
    auto& [blanks, labels] = states_;
#pragma unroll
    for (int f = 0; f < kHalfChunk; ++f) {
      // Lane 0 gets its own state back. That spoils only the halo, and zeros stay zeros.
      const W left{__shfl_up_sync(kAllLanes, labels.second.mantissa, 1),
                   __shfl_up_sync(kAllLanes, labels.second.exponent, 1)};
      const Pair<C> into_blanks{blanks.first + left, blanks.second + labels.first};
      const Pair<C> into_labels{labels.first + (first_skips_ ? into_blanks.first : blanks.first),
                                labels.second + (second_skips_ ? into_blanks.second : blanks.second)};
      if (keeps_) store(label_states_, into_labels);
      label_states_ += state_step_;
      if (anchor && f == (First == 0 ? 0 : kHalfChunk - 1)) store(blank_states_, into_blanks);
      blanks = {into_blanks.first * emissions.blank[f], into_blanks.second * emissions.blank[f]};
      labels = {into_labels.first * emissions.first[f], into_labels.second * emissions.second[f]};
    }
  }

  __device__ static void store(W* place, Pair<C> pair) { *reinterpret_cast<Pair<C>*>(place) = pair; }

  bool backward_;
  int64_t chunks_;
  int emission_step_, state_step_;
  bool keeps_, first_skips_, second_skips_;
  int first_slot_, second_slot_;
  /// Of the frame that was loaded last.
  const W* emissions_;
  W* label_states_;
  W* blank_states_;
  States<C> states_;
};

/// The states of `position` and the next one where a direction crosses the start of `segment`. A launch never
/// writes the checkpoint that it reads, since halos and later strips read other threads' positions.
template <class C>
__device__ States<C>& checkpoint(const CtcPlan<C>& plan, const Sequence& sequence, int direction,
                                 int64_t segment, int position) {
  const int64_t row = direction == 0 ? segment : plan.segments.count + segment % 2;
  const int64_t at =
      sequence.first_position * plan.segments.checkpoints() + row * sequence.positions() + position;
  return *reinterpret_cast<States<C>*>(plan.checkpoints + 2 * at);
}

/// `InSegments` is a template parameter so that a whole lattice spends no registers on checkpoints.
template <class C, bool InSegments>
__global__ void __launch_bounds__((kMostWarps<C, InSegments>)*kWarp, 1)
    walk_lattice(const __grid_constant__ CtcPlan<C> plan, int64_t segment, int directions) {
  const int64_t index = block_index() / directions;
  const auto direction = static_cast<int>(block_index() % directions);
  const Sequence sequence = plan.sequences[index];
  const int labels = sequence.labels;
  // Warps beyond a short target leave, and the rest synchronise among themselves.
  const int warps = smaller(block_threads() / kWarp, labels / kOwnPositions + 1);
  if (sequence.route != Sequence::kFast || thread_index() >= warps * kWarp) return;
  const int64_t all_frames = chunked(sequence.frames);
  const FrameRange frames = InSegments ? plan.segments.range(segment, all_frames) : FrameRange{0, all_frames};
  if (InSegments && frames.end <= frames.first) return;
  const bool is_first = frames.first == 0;
  const bool is_last = frames.end == all_frames;
  const bool resumes = direction == 0 ? !is_first : !is_last;
  const bool pauses = direction == 0 ? !is_last : !is_first;

  const int lane = thread_index() % kWarp;
  const int strips = labels / (warps * kOwnPositions) + 1;
  const auto edges_after = [&](int strip) -> States<C>* {
    if (strip < 0 || strip + 1 == strips) return nullptr;
    return reinterpret_cast<States<C>*>(plan.strip_edges +
                                        ((index * 2 + direction) * 2 + strip % 2) * 2 * plan.segments.frames);
  };
  for (int strip = 0; strip < strips; ++strip) {
    if (strip > 0) sync_warps(warps);
    const int position = (strip * warps + thread_index() / kWarp) * kOwnPositions + 2 * (lane - kHaloLanes);
    const bool in_lattice = position >= 0 && position <= labels;
    StripWalker<C> walker(plan, sequence, direction, position, (frames.end - frames.first) / kFramesPerChunk,
                          InSegments ? directions == 2 : plan.label_states[0] != nullptr);
    if (resumes && in_lattice)
      walker.resume(checkpoint(plan, sequence, direction, direction == 0 ? segment : segment + 1, position));
    const States<C> end = walker.walk(warps, edges_after(strip - 1), edges_after(strip));
    if (pauses && in_lattice && lane >= kHaloLanes)
      checkpoint(plan, sequence, direction, direction == 0 ? segment + 1 : segment, position) = end;
    if (is_last && direction == 0 && lane >= kHaloLanes && position == (labels & ~1)) {
      plan.totals[index] = position == labels ? end.blanks.first : end.blanks.second;
    }
  }
}

}  // namespace

template <class C>
void run_recursions(const Context& context, const CtcPlan<C>& plan, int64_t segment, bool for_gradient) {
  const int directions = for_gradient ? 2 : 1;
  launch(context, "the CTC recursion kernel",
         plan.segments.count > 1 ? walk_lattice<C, true> : walk_lattice<C, false>,
         {plan.scores.batch * directions, ceil_div(strip_positions(plan), kOwnPositions) * kWarp,
          2 * kMostWarps<C> * kHaloLanes * int64_t{sizeof(States<C>)}},
         plan, segment, directions);
}

template void run_recursions(const Context&, const CtcPlan<float>&, int64_t, bool);
template void run_recursions(const Context&, const CtcPlan<double>&, int64_t, bool);

}  // namespace sternway::cuda
