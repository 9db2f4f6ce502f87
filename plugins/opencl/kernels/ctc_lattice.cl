// Position u of a sequence with L labels has a blank state b[u] and, for u < L, the label state l[u] after
// it:
//     s = b[u] + l[u-1]
//     b'[u] = s * p(blank)
//     l'[u] = (l[u] + (label u-1 differs ? s : b[u])) * p(label u)
// The backward recursion is the same on reversed frames and labels.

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
