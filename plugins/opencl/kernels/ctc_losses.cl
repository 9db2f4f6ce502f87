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

/// This work-item's share of a lower bound on the log-weight of any path without a score of -inf.
INLINE Real lightest_path(ExactRoute route, global const FrameNorm* norms) {
  Real sum = 0;
  FOR_ITEMS(frame, route.sequence->frames) {
    Real lowest = norms[frame].max;
    for (int slot = 0; slot < route.sequence->slots; ++slot) {
      const Real score = score_at(route, frame, route.positions[slot].slot_class);
      if (score != -INFINITY) lowest = SMALLER(score, lowest);
    }
    sum += lowest - norms[frame].max;
  }
  return LARGER(sum, kStateFloor);
}

/// A work-group to a sequence.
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
  const bool met_floors = feasible && !clears_floors(fast_total, sequence.frames);

  const ExactRoute route = {&plan,
                            &sequence,
                            all_positions + sequence.first_position,
                            scores,
                            all_states + 4 * sequence.first_position,
                            forward,
                            backward};
  // If finite scores cannot have taken the total down there, -inf has, and the target has no path.
  SYNC_LOCAL;
  const Real lightest = group_total(pair_of(met_floors ? lightest_path(route, norms) : 0), shared).high;
  const bool exact =
      met_floors && !clears_floors(weight(1, (int)LARGER(2 * lightest, kStateFloor) - 64), sequence.frames);
  const long positions = exact ? sequence.labels + 1 : 0;
  const long frames = exact ? sequence.frames : 0;

  FOR_ITEMS(u, positions) {
    set_to_exp(exact_state(route, 0, u, 0), u == 0 ? 0 : -INFINITY);
    set_to_exp(exact_state(route, 0, u, 1), -INFINITY);
  }
  SYNC_ALL;
  for (long frame = 0; frame < frames; ++frame) {
    exact_advance(route, frame);
    SYNC_ALL;
  }

  Real loss = sound ? INFINITY : NAN;
  if (feasible && !met_floors) loss = pair_sum(offset, negated(log_of(fast_total))).high;
  Real of_last_label = 0;
  if (exact) {
    const ExactSum end = arriving_at_blank(route, frames, sequence.labels);
    of_last_label = end.share;
    if (ITEM == 0 && end.mantissa != 0) {
      global Exact* const total = exact_state(route, frames + 1, 0, 0);
      global Exact* const factor = exact_state(route, frames + 1, 0, 1);
      set_to_exp(total, 0);
      multiply_by(total, end);
      for (long frame = 0; plan.from_logits && frame < frames; ++frame) {
        set_to_exp(factor, -norms[frame].max);
        multiply_by(total, as_sum(factor));
      }
      loss = pair_sum(plan.from_logits ? offset : pair_of(0), negated(exact_log(total))).high;
    }
  }
  SYNC_ALL;
  FOR_ITEMS(u, positions) {
    const bool is_last = u == sequence.labels;
    const Flow flow = {exact_sum(is_last, is_last ? -of_last_label : 0), {0, 0}, is_last ? of_last_label : 0};
    *flow_at(route, frames, u) = flow;
  }
  SYNC_ALL;
  for (long frame = plan.with_grad ? frames - 1 : -1; frame >= 0; --frame) {
    flow_back(route, frame);
    SYNC_ALL;
  }

  if (ITEM != 0) return;
  // From logits only rounding could make a loss negative.
  const Outcome outcome = {fast_total, plan.from_logits && loss <= 0 ? 0 : loss, exact};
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
