// Indexes the targets of a CTC call, plans its scratch and queues its kernels; kernels/ctc_batch.cl lists
// them.
#include <algorithm>
#include <bit>
#include <utility>

#include "operators.h"

namespace sternway_opencl {
namespace {

using Attributes = sternway_ctc_attributes;

Long bits_of(double value, bool in_float64) {
  return in_float64 ? std::bit_cast<Long>(value) : std::bit_cast<std::uint32_t>(static_cast<float>(value));
}

Long frames_needed(std::span<const std::int32_t> labels) {
  Long frames = std::ssize(labels);
  for (std::size_t i = 1; i < labels.size(); ++i) frames += labels[i] == labels[i - 1] ? 1 : 0;
  return frames;
}

/// Appends a sequence's positions, and returns the number of its slots.
Long index_labels(std::span<const std::int32_t> labels, int blank, std::vector<Position>& all) {
  const auto count = static_cast<int>(labels.size());
  std::vector<Long> order(labels.size());
  for (int u = 0; u < count; ++u) order[u] = Long{labels[u]} << 32 | u;
  std::sort(order.begin(), order.end());

  all.resize(all.size() + labels.size() + 2);
  const auto positions = std::span(all).last(labels.size() + 2);
  positions[0].slot_class = blank;
  int slot = 0;
  for (int rank = 0; rank < count; ++rank) {
    const auto u = static_cast<int>(order[rank] & INT32_MAX);
    if (labels[u] != positions[slot].slot_class) {
      positions[++slot].slot_class = labels[u];
      positions[slot].slot_start = rank;
    }
    positions[rank].sorted = u;
    positions[u].label = labels[u];
    positions[u].slot = slot;
  }
  positions[slot + 1].slot_start = count;
  return slot + 1;
}

/// What every kernel needs. `scores` may be a saved gradient; `loss_grad` and `grad` may be null.
struct Batch {
  Batch(const Call& call, const View& scores, const View* loss_grad, const View* grad)
      : in_float64(call.needs_float64(scores.dtype)) {
    const auto& given = call.attributes<Attributes>();
    plan.batch = given.batch;
    plan.most_frames = given.most_frames;
    plan.classes = given.classes;
    plan.dtype = scores.dtype;
    plan.score_frame_stride = given.score_frame_stride;
    plan.grad_frame_stride = given.grad_frame_stride;
    plan.with_grad = grad != nullptr ? 1 : 0;
    plan.team = call.team_for(ceil_div(given.classes, call.geometry.lanes));
    plan.turns = call.turns_for(given.classes);
    if (loss_grad != nullptr) {
      plan.has_loss_grad = 1;
      plan.loss_grad_start = start_of(*loss_grad);
      plan.loss_grad_stride = loss_grad->strides[0];
    }

    Long most_capacity = 0;
    sequences.resize(given.batch);
    for (Long index = 0; Sequence & sequence : sequences) {
      sequence.state = given.invalid[index] != 0 ? kInvalid : kFeasible;
      sequence.score_start = start_of(scores) + given.score_starts[index];
      sequence.frames = given.frames[index];
      sequence.capacity = grad != nullptr ? given.capacities[index] : sequence.frames;
      if (grad != nullptr) {
        sequence.grad_start = start_of(*grad) + given.grad_starts[index];
        sequence.grad_weight = bits_of(given.grad_weights[index], in_float64);
      }
      most_capacity = std::max(most_capacity, sequence.capacity);
      ++index;
    }
    frame_groups = ceil_div(given.batch * most_capacity, call.geometry.group / plan.team * plan.turns);
  }

  KernelName kernel(const char* name) const { return {Program::ctc, name, in_float64}; }

  bool in_float64;
  CtcPlan plan{};
  std::vector<Sequence> sequences;
  /// For a pass over all frames.
  Long frame_groups = 0;
};

/// The positions of a batch, and the lengths of its arrays in the scratch.
struct Lattices {
  std::vector<Position> positions;
  Long norms = 0;
  Long emissions = 0;
  Long label_states = 0;
  Long blank_states = 0;
};

Lattices place_lattices(const Attributes& given, Batch& batch) {
  Lattices all;
  for (Long index = 0; index < given.batch; ++index) {
    Sequence& sequence = batch.sequences[index];
    sequence.loss_weight = bits_of(given.reduced != 0 ? given.loss_weights[index] : 1, batch.in_float64);
    sequence.first_norm = std::exchange(all.norms, all.norms + sequence.frames);
    if (sequence.state == kInvalid) continue;
    const std::span labels(given.labels + given.label_starts[index], given.label_counts[index]);
    if (frames_needed(labels) > sequence.frames) {
      sequence.state = kInfeasible;
      continue;
    }
    sequence.labels = std::ssize(labels);
    sequence.first_position = std::ssize(all.positions);
    sequence.slots = index_labels(labels, static_cast<int>(given.blank), all.positions);
    sequence.first_emission = std::exchange(all.emissions, all.emissions + sequence.frames * sequence.slots);
    if (batch.plan.with_grad == 0) continue;
    sequence.first_label_state = all.label_states;
    sequence.first_blank_state = all.blank_states;
    all.label_states += sequence.frames * sequence.labels;
    all.blank_states += ceil_div(sequence.frames, kFramesPerAnchor) * 2 * (sequence.labels + 1);
  }
  return all;
}

cl_mem buffer_or_null(const View* view) { return view != nullptr ? buffer_of(*view) : nullptr; }

}  // namespace

void ctc_loss(const Call& call) {
  const auto& given = call.attributes<Attributes>();
  const View& scores = call.input();
  const View& loss = call.output();
  const View* const grad = call.outputs().size() > 1 ? call.outputs()[1] : nullptr;
  const View* const loss_grad = call.inputs().size() > 1 ? call.inputs()[1] : nullptr;
  Batch batch(call, scores, loss_grad, grad);
  CtcPlan& plan = batch.plan;
  plan.blank = given.blank;
  plan.from_logits = given.from_logits;
  plan.zero_infinity = given.zero_infinity;
  plan.reduced = given.reduced;
  plan.loss_start = start_of(loss);
  plan.loss_stride = loss.strides[0];
  const Lattices sizes = place_lattices(given, batch);

  // Every record but an exact state has the size of two numbers, or of four.
  const Long pair = batch.in_float64 ? 16 : 8;
  const Long walks = plan.batch * (1 + plan.with_grad);
  cl_mem sequences = call.upload(batch.sequences);
  cl_mem positions = call.upload(sizes.positions);
  cl_mem norms = call.scratch(sizes.norms, pair);
  cl_mem emissions = call.scratch(sizes.emissions, pair);
  cl_mem forward = call.scratch(sizes.label_states, pair);
  cl_mem backward = call.scratch(sizes.label_states, pair);
  cl_mem blanks = call.scratch(sizes.blank_states, pair);
  cl_mem edges = call.scratch(walks * 2 * plan.most_frames, pair);
  cl_mem exact_states = call.scratch(4 * std::ssize(sizes.positions),
                                     8 * (1 + (batch.in_float64 ? kDoubleDigits : kFloatDigits)));
  cl_mem outcomes = call.scratch(plan.batch, 2 * pair);

  call.launch(batch.kernel("read_frames"), batch.frame_groups, plan, sequences, positions, buffer_of(scores),
              buffer_or_null(grad), buffer_or_null(loss_grad), norms, emissions);
  call.launch(batch.kernel("walk_lattice"), walks, plan, sequences, positions, emissions, forward, backward,
              blanks, edges, outcomes);
  call.launch(batch.kernel("settle_losses"), plan.batch, plan, sequences, positions, buffer_of(scores), norms,
              forward, backward, exact_states, outcomes);
  call.launch(batch.kernel("report_losses"), 1, plan, sequences, outcomes, buffer_of(loss));
  if (grad == nullptr) return;
  call.launch(batch.kernel("subtract_posteriors"), plan.batch * ceil_div(plan.most_frames, kFramesPerAnchor),
              plan, sequences, positions, norms, emissions, forward, backward, blanks, outcomes,
              buffer_or_null(loss_grad), buffer_of(*grad));
}

void ctc_loss_grad(const Call& call) {
  const Batch batch(call, call.input(0), call.inputs()[1], &call.output());
  call.launch(batch.kernel("scale_frames"), batch.frame_groups, batch.plan, call.upload(batch.sequences),
              buffer_of(call.input(0)), buffer_of(call.output()), buffer_or_null(call.inputs()[1]));
}

}  // namespace sternway_opencl
