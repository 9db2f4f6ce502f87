// The exact route, for a sequence whose every path needs scores like -1e9 or -1e30. No exponent of fixed
// width holds their sums, and a float would round away the ordinary scores that tell such paths apart. So a
// weight is mantissa * e^(64 * power), where `power` is an integer wide enough for any sum of scores.
//
// Only the forward pass needs such numbers. It notes what share of each state came from the state before it,
// and the posteriors flow back through those shares.

#define DIGITS (DOUBLE ? kDoubleDigits : kFloatDigits)
#define STEP_UP LITERAL(6.235149080811617e27)
#define STEP_DOWN LITERAL(1.603810890548638e-28)
#define HALF_STEP LITERAL(7.896296018268069e13)
enum { kExactUnit = 64, kExactBase = 1 << 26 };

typedef struct {
  /// Between e^-32 and e^32, or 0 for a weight of zero.
  Real mantissa;
  /// Digits in `kExactBase`, the lowest first. Each has a sign and 37 spare bits, so sums need no carries.
  long power[DIGITS];
} Exact;

/// A sum of two weights, which has the power of the heavier one. `share` is the second term's.
typedef struct {
  Real mantissa;
  global const long* power;
  Real share;
} ExactSum;

/// For a score that is finite or -inf.
OUTLINE void set_to_exp(global Exact* weight, Real score) {
  Real rest = score == -INFINITY ? 0 : rint(score * (LITERAL(1.0) / kExactUnit));
  weight->mantissa = exp(score - rest * kExactUnit);
  for (int i = 0; i < DIGITS; ++i) {
    const Real higher = trunc(rest * LITERAL(0x1p-26));
    weight->power[i] = (long)(rest - higher * kExactBase);
    rest = higher;
  }
}

INLINE ExactSum as_sum(global const Exact* weight) {
  const ExactSum sum = {weight->mantissa, weight->power, 0};
  return sum;
}

/// A term that is two or more powers down is under e^-62 of the other.
INLINE ExactSum exact_plus(ExactSum first, ExactSum second) {
  // The difference of the powers, until the lower digits can no longer make up for it.
  long lead = 0;
  for (int i = DIGITS - 1; i >= 0 && abs(lead) < 1UL << 36; --i)
    lead = lead * kExactBase + (second.power[i] - first.power[i]);
  lead = second.mantissa == 0 ? -2 : first.mantissa == 0 ? 2 : lead;
  const Real of_first = lead <= 0 ? first.mantissa : lead == 1 ? first.mantissa * STEP_DOWN : 0;
  const Real of_second = lead >= 0 ? second.mantissa : lead == -1 ? second.mantissa * STEP_DOWN : 0;
  const Real total = of_first + of_second;
  const ExactSum sum = {total, lead > 0 ? second.power : first.power,
                        of_second == 0       ? 0
                        : of_second == total ? 1
                                             : of_second / total};
  return sum;
}

INLINE void multiply_by(global Exact* weight, ExactSum factor) {
  const Real product = weight->mantissa * factor.mantissa;
  const int carry = product > HALF_STEP ? 1 : product < HALF_STEP * STEP_DOWN ? -1 : 0;
  weight->mantissa = product * (carry > 0 ? STEP_DOWN : carry < 0 ? STEP_UP : 1);
  for (int i = 0; i < DIGITS; ++i) weight->power[i] += factor.power[i];
  weight->power[0] += carry;
}

/// Of a weight that is not zero; rounded once the huge parts have cancelled.
INLINE Pair exact_log(global const Exact* a) {
  Pair whole = pair_of(0);
  for (int i = DIGITS - 1; i >= 0; --i) {
    const Pair higher = {whole.high * kExactBase, whole.low * kExactBase};
    const Pair digit = {(Real)a->power[i], (Real)(a->power[i] - (long)(Real)a->power[i])};
    whole = pair_sum(higher, digit);
  }
  const Pair of_power = {whole.high * kExactUnit, whole.low * kExactUnit};
  return isinf(of_power.high) ? pair_of(of_power.high)
                              : pair_sum(of_power, log_of(normalised(weight(a->mantissa, 0))));
}

/// What the exact route needs of a sequence.
typedef struct {
  const CtcPlan* plan;
  const Sequence* sequence;
  global const Position* positions;
  global const uchar* scores;
  /// [positions, 2 turns, blank and label]
  global Exact* states;
  /// The mantissas of the fast route's label states, by frame and label u. The first is the share of l[u]
  /// that came from the left, and in the end its posterior. The second is the share of b[u + 1] that came
  /// from l[u].
  global Weight* into_label;
  global Weight* into_blank;
} ExactRoute;

/// Before `frame` is taken in.
INLINE global Exact* exact_state(ExactRoute route, long frame, long u, int is_label) {
  return route.states + u * 4 + frame % 2 * 2 + is_label;
}

INLINE Real score_at(ExactRoute route, long frame, long label) {
  return load_real(route.scores, score_row(route.plan, route.sequence, frame) + label, route.plan->dtype);
}

INLINE bool skips_to(ExactRoute route, long u) {
  return u > 0 && u < route.sequence->labels && route.positions[u].label != route.positions[u - 1].label;
}

INLINE ExactSum arriving_at_blank(ExactRoute route, long frame, long u) {
  const ExactSum stayed = as_sum(exact_state(route, frame, u, 0));
  return u == 0 ? stayed : exact_plus(stayed, as_sum(exact_state(route, frame, u - 1, 1)));
}

/// Takes in one frame at this work-item's positions.
INLINE void exact_advance(ExactRoute route, long frame) {
  const long cells = label_row(route.sequence, frame);
  FOR_ITEMS(u, route.sequence->labels + 1) {
    const ExactSum into_blank = arriving_at_blank(route, frame, u);
    set_to_exp(exact_state(route, frame + 1, u, 0), score_at(route, frame, route.plan->blank));
    multiply_by(exact_state(route, frame + 1, u, 0), into_blank);
    if (route.plan->with_grad && u > 0) route.into_blank[cells + u - 1].mantissa = into_blank.share;
    if (u == route.sequence->labels) continue;
    ExactSum before = into_blank;
    if (!skips_to(route, u)) before = as_sum(exact_state(route, frame, u, 0));
    const ExactSum into_label = exact_plus(as_sum(exact_state(route, frame, u, 1)), before);
    set_to_exp(exact_state(route, frame + 1, u, 1), score_at(route, frame, route.positions[u].label));
    multiply_by(exact_state(route, frame + 1, u, 1), into_label);
    if (route.plan->with_grad) route.into_label[cells + u].mantissa = into_label.share;
  }
}

/// A position's posteriors, of which the label's lacks what the next position passes `to_left`. They are
/// pairs, so that rounding does not lose mass over thousands of frames. It takes the room of an `Exact`.
typedef struct {
  Pair blank;
  Pair label;
  Real to_left;
} Flow;

INLINE global Flow* flow_at(ExactRoute route, long frame, long u) {
  return (global Flow*)exact_state(route, frame, u, 0);
}

/// Takes the posteriors at this work-item's positions from `frame` to the one before.
INLINE void flow_back(ExactRoute route, long frame) {
  const long cells = label_row(route.sequence, frame);
  FOR_ITEMS(u, route.sequence->labels + 1) {
    Flow flow = *flow_at(route, frame + 1, u);
    Real arrived = 0;
    if (u < route.sequence->labels) {
      flow.label = pair_sum(flow.label, pair_of(flow_at(route, frame + 1, u + 1)->to_left));
      arrived = flow.label.high * route.into_label[cells + u].mantissa;
      route.into_label[cells + u].mantissa = flow.label.high;
      flow.label = pair_sum(flow.label, pair_of(-arrived));
    }
    const Real through_sum = flow.blank.high + (skips_to(route, u) ? arrived : 0);
    flow.to_left = u > 0 ? through_sum * route.into_blank[cells + u - 1].mantissa : 0;
    flow.blank = pair_sum(flow.blank, exact_sum(arrived, -flow.to_left));
    *flow_at(route, frame, u) = flow;
  }
}
