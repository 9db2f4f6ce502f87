// exp(x) = 2^n * exp(r), with r = x - n ln 2. It is spelt out because OpenCL lets its own be 3 ulp off, and
// some devices compute that one lane by lane.

#define LOG2_E LITERAL(1.44269504088896340736)

// Taylor's series for |r| <= ln 2 / 2, cut where the next term is below a tenth of an ulp.
#define TERM(n, r, rest) (LITERAL(1.0) / LITERAL(n) + (r) * (rest))
#if DOUBLE
#define FROM_TERM_10(r) TERM(3628800.0, r, TERM(39916800.0, r, TERM(479001600.0, r, 1.0 / 6227020800.0)))
#define FROM_TERM_7(r) TERM(5040.0, r, TERM(40320.0, r, TERM(362880.0, r, FROM_TERM_10(r))))
#else
#define FROM_TERM_7(r) (1.0f / 5040.0f)
#endif
#define FROM_TERM_4(r) TERM(24.0, r, TERM(120.0, r, TERM(720.0, r, FROM_TERM_7(r))))
#define EXP_SERIES(r) TERM(1.0, r, TERM(1.0, r, TERM(2.0, r, TERM(6.0, r, FROM_TERM_4(r)))))

/// Results below the normal range are 0.
INLINE Vector exp_of(Vector x) {
  // The head of ln 2 is short enough that n times it is exact. Adding `rounder` leaves n in the lowest bits.
#if DOUBLE
  const Real head = 0x1.62e42feep-1, tail = 0x1.a39ef35793c76p-33, rounder = 0x1.8p52;
  const Real least = -708.4, most = 709.7827128933;
#else
  const Real head = 0x1.62e4p-1f, tail = 0x1.7f7d1cp-20f, rounder = 0x1.8p23f;
  const Real least = -87.34f, most = 88.72283f;
#endif
  const Vector rounded = x * LOG2_E + rounder;
  const Vector n = rounded - rounder;
  const Vector r = (x - n * head) - n * tail;
#define BITS_OF PASTE(as_, VECTOR(REAL_BITS))
  const Vector y =
      PASTE(as_, VECTOR(REAL))(BITS_OF(EXP_SERIES(r)) + (BITS_OF(rounded) << (int)kMantissaBits));
  return x < least ? (Vector)0 : x <= most ? y : x + (Real)INFINITY;
}
