// Position u of a sequence with L labels has a blank state b[u] and, for u < L, the label state l[u] after
// it:
//     s = b[u] + l[u-1]
//     b'[u] = s * p(blank)
//     l'[u] = (l[u] + (label u-1 differs ? s : b[u])) * p(label u)
// The backward recursion is the same on reversed frames and labels. The paths through a state weigh its
// forward weight times its backward one, divided by the emission that both include.

// The positions that the recursion holds in local memory at a time.
#ifndef STRIP
#define STRIP 512
#endif

/// Mantissas and exponents lie apart, which spares a GPU bank conflicts and lets a processor use vectors.
typedef struct {
  Real mantissas[STRIP + 1];
  int exponents[STRIP + 1];
} States;

INLINE Weight state_at(local const States* states, int u) {
  return weight(states->mantissas[u], states->exponents[u]);
}

INLINE void set_state(local States* states, int u, Weight value) {
  states->mantissas[u] = value.mantissa;
  states->exponents[u] = value.exponent;
}

/// One frame of `count` positions. `slots`, `before` and `after` begin with the label before the strip.
INLINE void advance(local States* blanks, local const States* before, local States* after,
                    local const int* slots, global const Weight* emissions, int count) {
  const Weight blank_emission = emissions[0];
#if GROUP == 1
#pragma clang loop vectorize(assume_safety)
#endif
  for (int u = ITEM; u < count; u += GROUP) {
    const int slot = slots[u + 1];
    const bool skips = slots[u] != slot;
    const Weight blank = state_at(blanks, u);
    const Weight into_blank = plus(blank, state_at(before, u));
    const Weight from_left =
        weight(skips ? into_blank.mantissa : blank.mantissa, skips ? into_blank.exponent : blank.exponent);
    const Weight into_label = plus(state_at(before, u + 1), from_left);
    const Weight emission = weight(emissions[slot].mantissa, emissions[slot].exponent);
    set_state(blanks, u, normalised(times(into_blank, blank_emission)));
    set_state(after, u + 1, normalised(times(into_label, emission)));
  }
}

/// A work-group to a direction of a sequence, with the states in local memory and one barrier a frame. A long
/// target is taken in strips, each over all frames; `edges` carries a strip's last label state to the next.
KERNEL walk_lattice(CtcPlan plan, global const Sequence* sequences, global const Position* positions,
                    global const Weight* emissions, global Weight* forward, global Weight* backward,
                    global Weight* blank_states, global Weight* edges, global Outcome* outcomes) {
  local States blanks;
  // Frames use the two in turn.
  local States labels[2];
  local int slots[STRIP + 1];

  const int direction = plan.with_grad ? get_group_id(0) % 2 : 0;
  const long index = plan.with_grad ? get_group_id(0) / 2 : get_group_id(0);
  const Sequence sequence = sequences[index];
  const int length = (int)sequence.labels;
  const int strips = sequence.state == kFeasible ? length / STRIP + 1 : 0;
  const int sign = direction == 0 ? 1 : -1;
  global Weight* const label_states = direction == 0 ? forward : backward;

  for (int strip = 0; strip < strips; ++strip) {
    const int first = strip * STRIP;
    const int count = SMALLER(length + 1 - first, STRIP);
    const int first_label = direction == 0 ? first : length - 1 - first;
    const long edges_in = (get_group_id(0) * 2 + (strip + 1) % 2) * plan.most_frames;
    const long edges_out = (get_group_id(0) * 2 + strip % 2) * plan.most_frames;
    for (int u = ITEM; u <= count; u += GROUP) {
      const int label = first_label + sign * (u - 1);
      slots[u] = label >= 0 && label < length ? positions[sequence.first_position + label].slot : 0;
      set_state(labels, u, ZERO);
      set_state(&blanks, u, weight(1, first + u == 0 ? 0 : kStateFloor));
    }
    SYNC_LOCAL;

    for (long step = 0; step < sequence.frames; ++step) {
      const long frame = direction == 0 ? step : sequence.frames - 1 - step;
      local States* const after = labels + (step + 1) % 2;
      if (ITEM == 0) set_state(after, 0, strip > 0 ? edges[edges_in + step] : ZERO);
      advance(&blanks, labels + step % 2, after, slots, emissions + emission_row(&sequence, frame), count);

      // Until the barrier a work-item reads only the states that it wrote.
      if (strip + 1 < strips && (STRIP - 1) % GROUP == ITEM) edges[edges_out + step] = state_at(after, STRIP);
      if (plan.with_grad) {
        const long row = label_row(&sequence, frame) + first_label;
        for (int u = ITEM; u < SMALLER(length - first, count); u += GROUP) {
          label_states[row + sign * u] = state_at(after, u + 1);
        }
      }
      if (plan.with_grad && frame % kFramesPerAnchor == 0) {
        const long row = blank_row(&sequence, frame / kFramesPerAnchor, direction) + first;
        for (int u = ITEM; u < count; u += GROUP) blank_states[row + u] = state_at(&blanks, u);
      }
      SYNC_LOCAL;
    }
    if (ITEM == 0 && direction == 0 && strip + 1 == strips) {
      outcomes[index].total =
          plus(state_at(&blanks, count - 1), state_at(labels + sequence.frames % 2, count - 1));
    }
    SYNC_ALL;
  }
}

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
        sum += paths_through(forward[cell], backward[cell], counted_twice, unit);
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
