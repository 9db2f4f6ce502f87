// The losses, by the exact route where the fast one met its floors.

/// The sum over the group, for every work-item, in a fixed order.
INLINE Pair group_total(Pair value, local Pair* shared) {
  shared[ITEM] = value;
  SYNC_LOCAL;
  for (int reach = GROUP / 2; reach > 0; reach /= 2) {
    if (ITEM < reach) shared[ITEM] = pair_sum(shared[ITEM], shared[ITEM + reach]);
    SYNC_LOCAL;
  }
  return shared[0];
}

/// `states` is [positions, 2 turns, blank and label].
#define STATE(step, u, is_label) states[(u)*4L + (step) % 2 * 2 + (is_label)]

INLINE Exact exact_into_blank(global const Exact* states, long step, long u) {
  return u == 0 ? STATE(step, u, 0) : exact_plus(STATE(step, u, 0), STATE(step, u - 1, 1));
}

/// A work-group to a sequence. The exact route keeps its states in global memory. A forward label state takes
/// the room of both directions' weights, and the backward walk leaves two whose product is its posterior.
KERNEL settle_losses(CtcPlan plan, global const Sequence* sequences, global const Position* all_positions,
                     global const uchar* scores, global const FrameNorm* all_norms, global Weight* forward,
                     global Weight* backward, global Exact* all_states, global Outcome* outcomes) {
  local Pair shared[GROUP];
  const long index = get_group_id(0);
  const Sequence sequence = sequences[index];
  global const FrameNorm* const norms = all_norms + sequence.first_norm;
  Pair own = pair_of(0);
  FOR_ITEMS(frame, sequence.frames) {
    const FrameNorm norm = norms[frame];
    own = pair_sum(own, pair_of(plan.from_logits || norm.sum != norm.sum ? log(norm.sum) : -norm.max));
  }
  const Pair offset = group_total(own, shared);
  const bool sound = sequence.state != kInvalid && offset.high == offset.high;
  const bool feasible = sound && sequence.state == kFeasible;
  const Weight fast_total = feasible ? outcomes[index].total : ONE;
  const bool exact = feasible && !clears_floors(fast_total, sequence.frames);

  const int length = sequence.labels;
  global const Position* const positions = all_positions + sequence.first_position;
  global Exact* const states = all_states + 4 * sequence.first_position;
  Exact total = exact_constant(true);
  for (int direction = 0; direction < (exact ? 1 + plan.with_grad : 0); ++direction) {
    FOR_ITEMS(u, length + 1) {
      STATE(0, u, 0) = exact_constant(u == 0);
      STATE(0, u, 1) = exact_constant(false);
    }
    SYNC_ALL;
    for (long step = 0; step < sequence.frames; ++step) {
      const long frame = direction == 0 ? step : sequence.frames - 1 - step;
      const long row = score_row(&plan, &sequence, frame);
#define EMISSION(label) exact_emission(load_real(scores, row + (label), plan.dtype), norms[frame].max)
      FOR_ITEMS(u, length + 1) {
        const Exact into_blank = exact_into_blank(states, step, u);
        STATE(step + 1, u, 0) = exact_times(into_blank, EMISSION(plan.blank));
        if (u == length) continue;
        const long place = direction == 0 ? u : length - 1 - u;
        const int label = positions[place].label;
        const bool skips = u > 0 && label != positions[direction == 0 ? place - 1 : place + 1].label;
        const Exact into_label = exact_plus(STATE(step, u, 1), skips ? into_blank : STATE(step, u, 0));
        const Exact state = exact_times(into_label, EMISSION(label));
        STATE(step + 1, u, 1) = state;
        const long cell = label_row(&sequence, frame) + place;
        if (direction == 1) {
          const Exact kept = {AS(Pair, backward)[cell], forward[cell]};
          forward[cell] = weight(is_zero(total) ? 0 : share_of(exact_times(kept, into_label), total), 0);
          backward[cell] = ONE;
        } else if (plan.with_grad) {
          AS(Pair, backward)[cell] = state.coarse;
          forward[cell] = state.fine;
        }
      }
      SYNC_ALL;
    }
    if (direction == 0) total = exact_into_blank(states, sequence.frames, length);
    SYNC_ALL;
  }

  SYNC_ALL;
  if (ITEM != 0) return;
  Real loss = sound ? INFINITY : NAN;
  if (feasible && !is_zero(total)) {
    // The terms nearly cancel where the frames' largest scores are not on the paths. Huge ones must do so
    // exactly.
    const bool unshifts = exact && !plan.from_logits;
    for (long frame = 0; unshifts && frame < sequence.frames; ++frame)
      total = exact_times(total, exact_emission(norms[frame].max, 0));
    const Pair rest = pair_sum(unshifts ? pair_of(0) : offset, negated(total.coarse));
    loss = pair_sum(rest, negated(log_of(exact ? total.fine : fast_total))).high;
  }
  // From logits only rounding could make a loss negative.
  const Outcome outcome = {exact ? ONE : fast_total, plan.from_logits && loss <= 0 ? 0 : loss, exact};
  outcomes[index] = outcome;
}

/// One work-group for the batch.
KERNEL report_losses(CtcPlan plan, global const Sequence* sequences, global const Outcome* outcomes,
                     global Real* losses) {
  local Pair shared[GROUP];
  Pair own = pair_of(0);
  FOR_ITEMS(index, plan.batch) {
    const Real loss = plan.zero_infinity && outcomes[index].loss == INFINITY ? 0 : outcomes[index].loss;
    if (!plan.reduced) losses[plan.loss_start + index * plan.loss_stride] = loss;
    own = pair_sum(own, pair_of(loss * real_of(sequences[index].loss_weight)));
  }
  const Real total = group_total(own, shared).high;
  if (ITEM == 0 && plan.reduced) losses[plan.loss_start] = total;
}
