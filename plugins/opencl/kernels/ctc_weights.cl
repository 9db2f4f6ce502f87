// The numbers of CTC. Every state has its own mantissa and integer exponent, so nothing underflows and no
// cell needs exp or log. What needs more digits than a `Real` is kept as a sum of two, so float64 is not
// required.

#if DOUBLE
#define LN2 0x1.62e42fefa39efp-1
#define LN2_REST 0x1.abc9e3b39803fp-56
#else
#define LN2 0x1.62e43p-1f
#define LN2_REST -0x1.05c61p-29f
#endif

typedef struct {
  Real high;
  Real low;
} Pair;

/// a + b and its rounding error.
INLINE Pair exact_sum(Real a, Real b) {
  const Real high = a + b;
  const Real from_b = high - a;
  const Real low = (a - (high - from_b)) + (b - from_b);
  const Pair sum = {high, low == low ? low : 0};
  return sum;
}

INLINE Pair pair_sum(Pair a, Pair b) {
  const Pair highs = exact_sum(a.high, b.high);
  const Pair lows = exact_sum(a.low, b.low);
  const Pair rough = exact_sum(highs.high, highs.low + lows.high);
  return exact_sum(rough.high, rough.low + lows.low);
}

INLINE Pair pair_of(Real value) {
  const Pair pair = {value, 0};
  return pair;
}

INLINE Pair negated(Pair a) {
  const Pair result = {-a.high, -a.low};
  return result;
}

/// mantissa * 2^exponent, with a positive mantissa near 1.
typedef struct __attribute__((aligned(2 * sizeof(Real)))) {
  Real mantissa;
  int exponent;
} Weight;

/// Zero is a very small weight. The floors keep the sum of any two exponents above -2^31.
enum { kEmissionFloor = -(1 << 25), kStateFloor = -(1 << 28) };

/// Whether a total owes nothing to the floors. All paths that met one weigh less than 2^kEmissionFloor
/// together, times 2^3 per frame for their number and their mantissas.
INLINE bool clears_floors(Weight total, long frames) {
  return total.exponent > kEmissionFloor + 3 * frames + 256;
}

INLINE Weight weight(Real mantissa, int exponent) {
  const Weight result = {mantissa, exponent};
  return result;
}

#define ZERO weight(1, kStateFloor)
#define ONE weight(1, 0)

/// 2^n, or 0 where that is no normal number; n <= kExponentBias.
INLINE Real power_of_two(int n) {
  return PASTE(as_, REAL)((RealBits)LARGER(n + kExponentBias, 0) << kMantissaBits);
}

INLINE Weight normalised(Weight a) {
  const RealBits bits = PASTE(as_, REAL_BITS)(a.mantissa);
  const RealBits fraction = bits & (((RealBits)1 << kMantissaBits) - 1);
  const int exponent = a.exponent + (int)(bits >> kMantissaBits) - kExponentBias;
  return weight(PASTE(as_, REAL)(fraction | (RealBits)kExponentBias << kMantissaBits),
                LARGER(exponent, kStateFloor));
}

INLINE Weight times(Weight a, Weight b) { return weight(a.mantissa * b.mantissa, a.exponent + b.exponent); }

INLINE Weight plus(Weight a, Weight b) {
  const int top = LARGER(a.exponent, b.exponent);
  return weight(a.mantissa * power_of_two(a.exponent - top) + b.mantissa * power_of_two(b.exponent - top),
                top);
}

/// `a` as a multiple of 2^exponent.
INLINE Real in_units_of(Weight a, int exponent) {
  return a.mantissa * power_of_two(SMALLER(a.exponent - exponent, 64));
}

INLINE Pair log_of(Weight a) {
  const Real power = (Real)a.exponent;
  // A plain product could be fused into the sum below, which would then count its rounding error twice.
  const Real rough = fma(power, LN2, (Real)0);
  const Pair scale = {rough, fma(power, LN2, -rough) + power * LN2_REST};
  // Past 2^24 a float does not hold every exponent.
  return pair_sum(scale, pair_of(log(a.mantissa) + (a.exponent - (int)power) * LN2));
}

/// exp(x), for x below -kEmissionFloor * ln 2. NaN gives the floor.
INLINE Weight exp_weight(Pair x) {
  const Real power = x.high * LOG2_E;
  if (!(power > kEmissionFloor && power < -kEmissionFloor)) return weight(1, kEmissionFloor);
  // A large power is a few units off, which the second reduction takes out.
  const int n = (int)(power - LITERAL(0.5));
  const Real rough = fma((Real)-n, LN2_REST, fma((Real)-n, LN2, x.high)) + x.low;
  const int more = (int)(rough * LOG2_E + LITERAL(64.5)) - 64;
  const Real r = (rough - more * LN2) - more * LN2_REST;
  return weight(EXP_SERIES(r), n + more);
}
