// The gradient at each slot's class. The paths through a state weigh its forward weight times its backward
// one, divided by the emission that both include.

/// The weight of the paths through a state, in units of 2^unit and times its emission's mantissa.
INLINE Real paths_through(Weight forward, Weight backward, Weight emission, int unit) {
  return in_units_of(times(forward, backward), unit + emission.exponent);
}

/// The sum over `size` neighbouring work-items, for each of them.
INLINE Real neighbours_total(Real value, int size, local Real* shared) {
  shared[ITEM] = value;
  SYNC_LOCAL;
  Real sum = 0;
  for (int i = 0; i < size; ++i) sum += shared[ITEM / size * size + i];
  SYNC_LOCAL;
  return sum;
}

/// A work-group to the frames of an anchor, a team to a frame, and a work-item to a slot.
KERNEL subtract_posteriors(CtcPlan plan, global const Sequence* sequences,
                           global const Position* all_positions, global const FrameNorm* norms,
                           global const Weight* emissions, global const Weight* forward,
                           global const Weight* backward, global const Weight* blank_states,
                           global const Outcome* outcomes, global const Real* loss_grad, global uchar* grad) {
  local Real shared[GROUP];
  long anchor = get_group_id(0);
  const long index = take_digit(&anchor, plan.batch);
  const Sequence sequence = sequences[index];
  global const Position* const positions = all_positions + sequence.first_position;
  const Outcome outcome = outcomes[index];
  const Real scale = grad_scale(&plan, &sequence, loss_grad, index);
  const bool finite = outcome.loss < INFINITY;
  const bool fast = finite && !outcome.exact && anchor * kFramesPerAnchor < sequence.frames;
  const int unit = outcome.total.exponent;

  Pair own = pair_of(0);
  FOR_ITEMS(u, fast ? sequence.labels + 1 : 0) {
    global const Weight* const row = emissions + emission_row(&sequence, anchor * kFramesPerAnchor);
    const Weight from_start = blank_states[blank_row(&sequence, anchor, 0) + u];
    const Weight from_end = blank_states[blank_row(&sequence, anchor, 1) + sequence.labels - u];
    Real paths = paths_through(from_start, from_end, row[0], unit) / row[0].mantissa;
    if (u < sequence.labels) {
      const long cell = label_row(&sequence, anchor * kFramesPerAnchor) + u;
      const Weight emission = row[positions[u].slot];
      paths += paths_through(forward[cell], backward[cell], emission, unit) / emission.mantissa;
    }
    const Pair sum = exact_sum(own.high, paths);
    own.high = sum.high;
    own.low += sum.low;
  }
  const Real total = neighbours_total(own.high + own.low, GROUP, shared);
  const Real per_total = fast ? 1 / total : 1;

  const Team team = team_of(LARGER(GROUP / kFramesPerAnchor, 1), false);
  for (int turn = 0; turn < kFramesPerAnchor; turn += GROUP / team.size) {
    const long frame = anchor * kFramesPerAnchor + turn + team.index;
    const bool live = frame < sequence.frames;
    const long row = grad_row(&plan, &sequence, frame);
    for (long label = team.member; live && !finite && label < plan.classes; label += team.size) {
      store_real(grad, row + label, plan.dtype, outcome.loss == INFINITY ? 0 : NAN);
    }

    const int slots = live && finite ? sequence.slots : 0;
    const long cells = label_row(&sequence, frame);
    const long emission = emission_row(&sequence, frame);
    const Real per_sum = slots > 0 && plan.from_logits ? 1 / norms[sequence.first_norm + frame].sum : 0;
#define WRITE_SLOT(slot, posterior)                              \
  store_real(grad, row + positions[slot].slot_class, plan.dtype, \
             (in_units_of(emissions[emission + slot], 0) * per_sum - (posterior)) * scale)

    Real of_labels = 0;
    for (int slot = 1 + team.member; slot < slots; slot += team.size) {
      const Weight counted_twice = fast ? emissions[emission + slot] : ONE;
      Real sum = 0;
      for (int rank = positions[slot].slot_start; rank < positions[slot + 1].slot_start; ++rank) {
        const long cell = cells + positions[rank].sorted;
        sum +=
            fast ? paths_through(forward[cell], backward[cell], counted_twice, unit) : forward[cell].mantissa;
      }
      const Real posterior = sum / counted_twice.mantissa * per_total;
      of_labels += posterior;
      WRITE_SLOT(slot, posterior);
    }
    of_labels = neighbours_total(of_labels, team.size, shared);
    if (slots > 0 && team.member == 0) {
      // The blank has the rest, unless it is masked and the rest is only rounding.
      const bool masked = fast && emissions[emission].exponent == kEmissionFloor;
      WRITE_SLOT(0, masked ? 0 : LARGER(1 - of_labels, 0));
    }
  }
}
