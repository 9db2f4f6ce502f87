// The passes over whole frames, with a team to a frame.

/// The frame, and the sequence, of a team's turn. Beyond the end the frame is one that no sequence has.
INLINE long2 frame_of_turn(const CtcPlan* plan, Team team, long turn) {
  long frame = unit_of(team, turn, TURNS(plan->turns));
  const long index = take_digit(&frame, plan->batch);
  return (long2)(frame, index);
}

KERNEL read_frames(CtcPlan plan, global const Sequence* sequences, global const Position* positions,
                   global uchar* scores, global uchar* grad, global const Real* loss_grad,
                   global FrameNorm* norms, global Weight* emissions) {
  local Vector shared[GROUP];
  const Team team = team_of(TEAM_SIZE(plan.team), false);
  for (long turn = 0; turn < TURNS(plan.turns); ++turn) {
    const long2 unit = frame_of_turn(&plan, team, turn);
    const long frame = unit.x;
    const Sequence sequence = sequences[unit.y];
    const bool live = frame < sequence.frames;
    const Slice row = {scores, score_row(&plan, &sequence, frame), 1, 1, plan.dtype};
    const Totals totals =
        measure(kSoftmax, row, row, span_of(team, 0, live ? plan.classes : 0, 0), team, shared);
    const Vector shift = shift_of(totals.max);

    if (plan.with_grad && frame < sequence.capacity) {
      const Slice out = {grad, grad_row(&plan, &sequence, frame), 1, 1, plan.dtype};
      const Span span = span_of(team, 0, plan.classes, 0);
      if (live && plan.from_logits) {
        const Real factor = grad_scale(&plan, &sequence, loss_grad, unit.y) / totals.sum.s0;
        write_softmax(out, row, span, shift, (Vector)factor);
      } else {
        FOR_SPAN(i, span) write_slice(out, span, i, (Vector)0);
      }
    }
    if (!live) continue;

    if (team.member == 0) {
      const bool broken = totals.max.s0 == INFINITY || (plan.from_logits && totals.sum.s0 == 0);
      const FrameNorm norm = {shift.s0, broken ? NAN : totals.sum.s0};
      norms[sequence.first_norm + frame] = norm;
    }
    for (long slot = team.member; slot < sequence.slots; slot += team.size) {
      const int label = positions[sequence.first_position + slot].slot_class;
      // The rounding of score - max alone would cost 3e-5 at scores in the hundreds.
      const Pair gap = exact_sum(load_real(scores, row.start + label, plan.dtype), -shift.s0);
      emissions[emission_row(&sequence, frame) + slot] = exp_weight(gap);
    }
  }
}

/// ctc_loss_grad, with the saved gradient in the place of the scores.
KERNEL scale_frames(CtcPlan plan, global const Sequence* sequences, global uchar* saved, global uchar* grad,
                    global const Real* loss_grad) {
  const Team team = team_of(TEAM_SIZE(plan.team), false);
  const Span span = span_of(team, 0, plan.classes, 0);
  for (long turn = 0; turn < TURNS(plan.turns); ++turn) {
    const long2 unit = frame_of_turn(&plan, team, turn);
    const long frame = unit.x;
    const Sequence sequence = sequences[unit.y];
    if (frame >= sequence.capacity) continue;
    const Real scale = sequence.state == kInvalid ? NAN : grad_scale(&plan, &sequence, loss_grad, unit.y);
    const Slice row = {saved, score_row(&plan, &sequence, frame), 1, 1, plan.dtype};
    const Slice out = {grad, grad_row(&plan, &sequence, frame), 1, 1, plan.dtype};
    FOR_SPAN(i, span) {
      // A zero stays zero under an infinite or NaN factor too.
      const Vector values = frame < sequence.frames ? read_slice(row, span, i, 0) : (Vector)0;
      write_slice(out, span, i, values == 0 ? (Vector)0 : values * scale);
    }
  }
}
