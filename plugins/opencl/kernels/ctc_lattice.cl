// Position u of a sequence with L labels has a blank state b[u] and, for u < L, the label state l[u] after
// it:
//     s = b[u] + l[u-1]
//     b'[u] = s * p(blank)
//     l'[u] = (l[u] + (label u-1 differs ? s : b[u])) * p(label u)
// The backward recursion is the same on reversed frames and labels. Forward states are kept with their
// frame's emission and backward ones without, so their product is the weight of the paths through the state.

// The positions that the recursion holds in local memory at a time.
#ifndef STRIP
#define STRIP 512
#endif

/// A work-group to a direction of a sequence, with the states in local memory and one barrier a frame. A long
/// target is taken in strips, each over all frames; `edges` carries a strip's last label state to the next.
KERNEL walk_lattice(CtcPlan plan, global const Sequence* sequences, global const Position* positions,
                    global const Weight* restrict emissions, global Weight* forward, global Weight* backward,
                    global Weight* blank_states, global Weight* edges, global Outcome* outcomes) {
  local Weight blanks[STRIP];
  // These two begin with the label before the strip. Frames use the two rows of states in turn.
  local Weight labels[2][STRIP + 1];
  local int slots[STRIP + 1];

  const int direction = plan.with_grad ? get_group_id(0) % 2 : 0;
  const long index = plan.with_grad ? get_group_id(0) / 2 : get_group_id(0);
  const Sequence sequence = sequences[index];
  const int length = (int)sequence.labels;
  const int strips = sequence.state == kFeasible ? length / STRIP + 1 : 0;
  const int sign = direction == 0 ? 1 : -1;

  for (int strip = 0; strip < strips; ++strip) {
    const int first = strip * STRIP;
    const int count = SMALLER(length + 1 - first, STRIP);
    const int first_label = direction == 0 ? first : length - 1 - first;
    const long edges_in = (get_group_id(0) * 2 + (strip + 1) % 2) * plan.most_frames;
    const long edges_out = (get_group_id(0) * 2 + strip % 2) * plan.most_frames;
    for (int u = ITEM; u <= count; u += GROUP) {
      const int label = first_label + sign * (u - 1);
      slots[u] = label >= 0 && label < length ? positions[sequence.first_position + label].slot : 0;
      labels[0][u] = ZERO;
      if (u < count) blanks[u] = weight(1, first + u == 0 ? 0 : kStateFloor);
    }
    SYNC_LOCAL;

    for (long step = 0; step < sequence.frames; ++step) {
      const long frame = direction == 0 ? step : sequence.frames - 1 - step;
      local const Weight* const before = labels[step % 2];
      local Weight* const after = labels[(step + 1) % 2];
      global const Weight* const emission = emissions + emission_row(&sequence, frame);
      const Weight blank_emission = emission[0];
      const long kept = label_row(&sequence, frame) + first_label;
      const int kept_count = plan.with_grad ? length - first : 0;
      const bool anchored = plan.with_grad && frame % kFramesPerAnchor == 0;
      const long anchor = blank_row(&sequence, frame / kFramesPerAnchor, direction) + first;
      if (ITEM == 0) after[0] = strip > 0 ? edges[edges_in + step] : ZERO;
      for (int u = ITEM; u < count; u += GROUP) {
        const Weight into_blank = plus(blanks[u], before[u]);
        const Weight into_label = plus(before[u + 1], slots[u] != slots[u + 1] ? into_blank : blanks[u]);
        const Weight blank = normalised(times(into_blank, blank_emission));
        const Weight label = normalised(times(into_label, emission[slots[u + 1]]));
        blanks[u] = blank;
        after[u + 1] = label;
        if (u < kept_count && direction == 0) forward[kept + u] = label;
        if (u < kept_count && direction == 1) backward[kept - u] = into_label;
        if (anchored) blank_states[anchor + u] = direction == 0 ? blank : into_blank;
      }
      if (strip + 1 < strips && ITEM == (STRIP - 1) % GROUP) edges[edges_out + step] = after[STRIP];
      SYNC_LOCAL;
    }
    if (ITEM == 0 && direction == 0 && strip + 1 == strips) {
      outcomes[index].total = plus(blanks[count - 1], labels[sequence.frames % 2][count - 1]);
    }
    SYNC_ALL;
  }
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
  const Outcome outcome = outcomes[index];
  const Real scale = grad_scale(&plan, &sequence, loss_grad, index);
  const bool finite = outcome.loss < INFINITY;
  const bool fast = finite && !outcome.exact && anchor * kFramesPerAnchor < sequence.frames;
  const int unit = outcome.total.exponent;

  Pair own = pair_of(0);
  FOR_ITEMS(u, fast ? sequence.labels + 1 : 0) {
    const long cell = label_row(&sequence, anchor * kFramesPerAnchor) + u;
    const Weight blank = times(blank_states[blank_row(&sequence, anchor, 0) + u],
                               blank_states[blank_row(&sequence, anchor, 1) + sequence.labels - u]);
    const Real label = u < sequence.labels ? in_units_of(times(forward[cell], backward[cell]), unit) : 0;
    const Pair sum = exact_sum(own.high, in_units_of(blank, unit) + label);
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
    global const Position* const positions = all_positions + sequence.first_position;
    const long cells = label_row(&sequence, frame);
    const long emission = emission_row(&sequence, frame);
    const Real per_sum = slots > 0 && plan.from_logits ? 1 / norms[sequence.first_norm + frame].sum : 0;
#define WRITE_SLOT(slot, posterior)                              \
  store_real(grad, row + positions[slot].slot_class, plan.dtype, \
             (in_units_of(emissions[emission + slot], 0) * per_sum - (posterior)) * scale)

    Real of_labels = 0;
    for (int slot = 1 + team.member; slot < slots; slot += team.size) {
      Real sum = 0;
      for (int rank = positions[slot].slot_start; rank < positions[slot + 1].slot_start; ++rank) {
        const long cell = cells + positions[rank].sorted;
        sum += in_units_of(times(forward[cell], backward[cell]), unit);
      }
      of_labels += sum * per_total;
      WRITE_SLOT(slot, sum * per_total);
    }
    of_labels = neighbours_total(of_labels, team.size, shared);
    if (slots > 0 && team.member == 0) {
      // The blank has the rest, unless it is masked and the rest is only rounding.
      const bool masked = fast && emissions[emission].exponent == kEmissionFloor;
      WRITE_SLOT(0, masked ? 0 : LARGER(1 - of_labels, 0));
    }
  }
}
