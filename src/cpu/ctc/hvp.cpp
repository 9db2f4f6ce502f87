// CTC's Hessian-vector product; rules/ctc/hvp.h has the method. A sequence takes the exponent route of
// loops/hvp.cpp, or where that cannot be trusted the exact one.
#include "cpu/ctc/loops/hvp.h"

#include "cpu/ctc/exact.h"
#include "cpu/ctc/workspace.h"
#include "cpu/float_mode.h"
#include "cpu/parallel.h"

namespace sternway::cpu {
namespace {

template <class C>
struct HvpSequence {
  /// The lattice's shape for the product, which saves four numbers a position where the gradient saves two.
  static LatticeShape lattice_of(const CtcWorkspace<C>& memory) {
    LatticeShape shape = memory.lattice;
    const int64_t frames = round_up(std::max<int64_t>(shape.frames, 1), memory.lanes);
    const int64_t frame_bytes = (4 * memory.padded_positions + memory.most_slots) * sizeof(C);
    const auto shortest = static_cast<int64_t>(std::sqrt(2.0 * frames)) + 1;
    shape.saved_frames =
        frames * frame_bytes <= CtcWorkspace<C>::kSegmentBytes ? frames : round_up(shortest, memory.lanes);
    return shape;
  }

  int64_t scratch_bytes(const CtcOptions& options) const {
    const CtcWorkspace<C> memory(loss, options, nullptr);
    return std::max<int64_t>(loss.scratch_bytes(options), memory.end + table().bytes(lattice_of(memory)));
  }

  /// Writes the product of the frames, and returns the slope without the sequence's weight.
  double solve(const CtcOptions& options, std::byte* scratch) {
    if (loss.frames == 0) return 0;
    if (loss.target_fits()) {
      CtcWorkspace<C> memory(loss, options, scratch);
      memory.assign_slots(options);
      rows.class_of_slot = memory.all_classes ? nullptr : memory.class_of_slot;
      const HvpOutcome fast = table().solve(rows, lattice_of(memory), memory.end);
      if (!std::isnan(fast.slope) && is_trustworthy(fast.total, loss.frames, fast.met_deep_score))
        return fast.slope;
    }
    const double value = loss.solve(options, scratch);
    if (std::isfinite(value)) return solve_exactly(options, scratch);
    const C everywhere = std::isnan(value) ? NAN : 0;
    fill(0, loss.frames, everywhere);
    return everywhere;
  }

  double solve_exactly(const CtcOptions& options, std::byte* scratch) const {
    CtcWorkspace<C> memory(loss, options, scratch);
    memory.assign_slots(options);
    const auto class_of = [&](std::size_t slot) -> int64_t {
      return memory.all_classes ? slot : memory.class_of_slot[slot];
    };
    const auto reader = [&](const C* first, int64_t stride) {
      return [=](int64_t frame, std::span<double> by_slot) {
        for (std::size_t slot = 0; slot < by_slot.size(); ++slot)
          by_slot[slot] = first[frame * stride + class_of(slot)];
      };
    };
    ExactLattice<C> exact(memory.lattice, reader(rows.scores, rows.score_stride),
                          reader(rows.vector, rows.vector_stride));
    double total = -exact.mean_of_paths();
    InterruptMeter interrupts;
    for (int64_t frame = loss.frames - 1; frame >= 0; --frame) {
      interrupts.add(rows.classes);
      total += table().write_row(rows, frame);
      exact.write_posteriors(frame, memory.posteriors, 1);
      for (int slot = 0; slot < memory.lattice.slots; ++slot)
        rows.product[frame * rows.product_stride + class_of(slot)] -= rows.scale * memory.posteriors[slot];
    }
    return total;
  }

  void fill(int64_t begin, int64_t end, C value) const {
    for (int64_t frame = begin; frame < end; ++frame)
      std::fill_n(rows.product + frame * rows.product_stride, rows.classes, value);
  }

  static const HvpLoops<C>& table() { return loops<HvpLoopSet>(); }

  /// The same sequence as a call for the loss alone.
  CtcSequence<C> loss;
  HvpRows<C> rows;
  /// In the slope: the reduction's weight, and `norm_by_times`.
  double weight;
  double slope = 0;
};

template <class C>
void solve_batch(const KernelCall& call, const View& scores, const View& vector, const View& product) {
  const FloatModeScope mode(false);
  const auto& options = call.attributes.as<CtcOptions>();
  const FrameLayout frames = frame_layout_of(scores, options.batch_first);
  const FrameLayout vectors = frame_layout_of(vector, options.batch_first);
  const FrameLayout products = frame_layout_of(product, options.batch_first);
  const Integers input_lengths = integers_of(call.inputs[kInputLengths]);
  const TargetLayout targets = target_layout_of(call.inputs[kTargets], call.inputs[kTargetLengths]);
  const View& loss_grad = call.inputs[kLossGrad];

  Scratch scratch(call.context);
  auto* const sequences = scratch.take<HvpSequence<C>>(frames.batch);
  Work work{.items = frames.batch, .flush_subnormals = true};
  for (int64_t index = 0, before = 0; index < frames.batch; before += targets.length(index++)) {
    HvpSequence<C>& sequence = sequences[index] = {};
    CtcSequence<C>& loss = sequence.loss;
    loss.scores = scores.data<const C>() + frames.start(index);
    loss.score_stride = frames.frame_stride;
    loss.frames = frames.length(index, input_lengths);
    loss.classes = frames.classes;
    loss.labels = targets.labels_of(index, before);
    loss.label_count = targets.length(index);
    sequence.weight = gradient_weight(options, frames.batch, loss.frames, loss.label_count);
    sequence.rows = {.scores = loss.scores,
                     .score_stride = loss.score_stride,
                     .vector = vector.data<const C>() + vectors.start(index),
                     .vector_stride = vectors.frame_stride,
                     .product = product.data<C>() + products.start(index),
                     .product_stride = products.frame_stride,
                     .classes = frames.classes,
                     .class_of_slot = nullptr,
                     .from_logits = options.from_logits,
                     .scale = static_cast<C>(sequence.weight *
                                             (loss_grad.defined ? per_sequence<C>(loss_grad, index) : 1))};
    work.scratch_bytes = std::max(work.scratch_bytes, sequence.scratch_bytes(options));
    work.nanoseconds_each += 3 *
                             (nanoseconds_for_lattice(loss.frames, loss.label_count) +
                              nanoseconds_for_rows(loss.frames, loss.classes)) /
                             frames.batch;
  }
  parallel_for(call.context, work, [&](int64_t index, std::byte* memory) {
    HvpSequence<C>& sequence = sequences[index];
    sequence.slope = sequence.weight * sequence.solve(options, memory);
    sequence.fill(sequence.loss.frames, frames.capacity(index), 0);  // padding
  });

  double total = 0;
  for (int64_t index = 0; index < frames.batch; ++index) {
    if (options.reduction == Reduction::none)
      per_sequence<C>(call.outputs[0], index) = static_cast<C>(sequences[index].slope);
    total += sequences[index].slope;
  }
  if (options.reduction != Reduction::none) *call.outputs[0].data<C>() = static_cast<C>(total);
}

}  // namespace

void ctc_loss_hvp(const KernelCall& call) {
  with_hvp_rows(call, [&](const View& scores, const View& vector, const View& product) {
    (scores.dtype == DType::float32 ? solve_batch<float> : solve_batch<double>)(call, scores, vector,
                                                                                product);
  });
}

}  // namespace sternway::cpu
