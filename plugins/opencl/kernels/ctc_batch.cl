// What the CTC kernels share. In order, on one queue:
//   read_frames          writes the softmax of the scores as the gradient, and each slot's emission
//   walk_lattice         the forward and the backward recursion, side by side
//   settle_losses        the losses, by the exact route where the fast one met its floors
//   report_losses        reduces and stores them
//   subtract_posteriors  corrects the gradient at each slot's class

/// A frame's probabilities are exp(score - max) / sum.
typedef struct {
  Real max;
  /// NaN if the frame has NaN or +inf.
  Real sum;
} FrameNorm;

/// The size of four `Real`s.
typedef struct {
  /// The weight of all paths.
  Weight total;
  /// Before `zero_infinity`.
  Real loss;
  int exact;
} Outcome;

#define FOR_ITEMS(i, count) for (long i = ITEM; i < (count); i += GROUP)

INLINE Real real_of(long bits) { return PASTE(as_, REAL)((RealBits)bits); }

/// What a sequence's gradient is multiplied by.
INLINE Real grad_scale(const CtcPlan* plan, const Sequence* sequence, global const Real* loss_grad,
                       long index) {
  return real_of(sequence->grad_weight) *
         (plan->has_loss_grad ? loss_grad[plan->loss_grad_start + index * plan->loss_grad_stride] : 1);
}

INLINE long score_row(const CtcPlan* plan, const Sequence* sequence, long frame) {
  return sequence->score_start + frame * plan->score_frame_stride;
}

INLINE long grad_row(const CtcPlan* plan, const Sequence* sequence, long frame) {
  return sequence->grad_start + frame * plan->grad_frame_stride;
}

INLINE long emission_row(const Sequence* sequence, long frame) {
  return sequence->first_emission + frame * sequence->slots;
}

INLINE long label_row(const Sequence* sequence, long frame) {
  return sequence->first_label_state + frame * sequence->labels;
}

INLINE long blank_row(const Sequence* sequence, long anchor, int direction) {
  return sequence->first_blank_state + (2 * anchor + direction) * (sequence->labels + 1);
}
