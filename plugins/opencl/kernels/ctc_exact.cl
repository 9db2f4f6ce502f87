// The numbers of the exact route, for a sequence whose every path needs a score like -1e30, which no integer
// exponent holds.

/// exp(coarse) * fine, of the size of four `Real`s. Huge scores add up exactly in `coarse`, so the ordinary
/// ones in `fine` survive.
typedef struct {
  Pair coarse;
  Weight fine;
} Exact;

enum { kCoarseUnit = 4096 };

INLINE Exact exact_constant(bool one) {
  const Exact result = {{one ? 0 : -INFINITY, 0}, {1, 0}};
  return result;
}

INLINE bool is_zero(Exact a) { return a.coarse.high == -INFINITY; }

/// exp(score - max)
OUTLINE Exact exact_emission(Real score, Real max) {
  if (score == -INFINITY) return exact_constant(false);
  const bool near = fabs(max - score) < kCoarseUnit;
  const Real coarse_score = near ? 0 : trunc(score * (LITERAL(1.0) / kCoarseUnit)) * kCoarseUnit;
  const Real coarse_max = near ? 0 : trunc(max * (LITERAL(1.0) / kCoarseUnit)) * kCoarseUnit;
  const Exact result = {exact_sum(coarse_score, -coarse_max),
                        exp_weight(exact_sum(score - coarse_score, coarse_max - max))};
  return result;
}

OUTLINE Exact exact_times(Exact a, Exact b) {
  Exact product = {pair_sum(a.coarse, b.coarse), normalised(times(a.fine, b.fine))};
  if (product.fine.exponent < -(1 << 22) || product.fine.exponent > 1 << 22) {
    const Pair moved = pair_of(product.fine.exponent < 0 ? -(1 << 21) : 1 << 21);
    product.coarse = pair_sum(product.coarse, moved);
    product.fine = times(product.fine, exp_weight(negated(moved)));
  }
  return product;
}

/// The `fine` that `a` would have with another `coarse`.
INLINE Weight fine_under(Exact a, Pair coarse) {
  return times(a.fine, exp_weight(pair_sum(a.coarse, negated(coarse))));
}

OUTLINE Exact exact_plus(Exact a, Exact b) {
  if (is_zero(a) || is_zero(b)) return is_zero(a) ? b : a;
  const bool a_leads = pair_sum(a.coarse, negated(b.coarse)).high > (b.fine.exponent - a.fine.exponent) * LN2;
  Exact sum = a_leads ? a : b;
  sum.fine = plus(sum.fine, fine_under(a_leads ? b : a, sum.coarse));
  return sum;
}

INLINE Real share_of(Exact part, Exact total) {
  if (is_zero(part)) return 0;
  const Real share = in_units_of(fine_under(part, total.coarse), total.fine.exponent) / total.fine.mantissa;
  return SMALLER(share, 1);
}
