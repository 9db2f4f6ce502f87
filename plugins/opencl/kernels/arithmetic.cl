// The tape's arithmetic, and complex logsumexp. One work-item takes a whole slice, which starts at operand 1.

KERNEL map_vectors(Tiling tiling, global uchar* y, global const uchar* a, global const uchar* b, long dtype,
                   long function) {
  const Tile tile = tile_of_group(&tiling);
  FOR_ROWS(row, tile) FOR_COLUMNS(column, tile, LANES) {
    const long4 at = PLACES(tile, row, column);
    const int count = lanes_within(tile.columns - column);
    const Vector left = load_vector(a, at.s1, tile.right.s1, count, dtype, 0);
    const Vector right = load_vector(b, at.s2, tile.right.s2, count, dtype, 0);
    store_vector(y, at.s0, tile.right.s0, count, dtype,
                 function == kAdd        ? left + right
                 : function == kSubtract ? left - right
                 : function == kMultiply ? left * right
                                         : exp(left));
  }
}

/// Two sums, or a complex number.
typedef PASTE(REAL, 2) Pair;

/// Kahan's sum: `sum` is short of the true one by `lost`.
INLINE void add_compensated(Pair* sum, Pair* lost, Pair term) {
  const Pair corrected = term + *lost;
  const Pair next = *sum + corrected;
  *lost = isfinite(next) ? corrected - (next - *sum) : (Pair)0;
  *sum = next;
}

KERNEL sum_slices(Tiling tiling, global Real* y, global const Real* x, long length, long stride) {
  const Tile tile = tile_of_group(&tiling);
  FOR_ROWS(row, tile) FOR_COLUMNS(column, tile, 1) {
    const long4 at = PLACES(tile, row, column);
    Pair sum = 0;
    Pair lost = 0;
    for (long i = 0; i < length; ++i) add_compensated(&sum, &lost, (Pair)x[at.s1 + i * stride]);
    y[at.s0] = sum.x;
  }
}

/// exp(x - largest), where an infinite real part that equals `largest` counts as 1, or if it is -inf as 0.
INLINE Pair complex_term(Pair x, Real largest) {
  const Real size = x.x == -INFINITY ? 0 : x.x == largest ? 1 : exp(x.x - largest);
  return size * (Pair)(cos(x.y), sin(x.y));
}

/// The gradient is a slice of `out`, and its upstream one is operand 2.
KERNEL complex_logsumexp(Tiling tiling, global Pair* out, global const Pair* x, global const Pair* y_grad,
                         long length, long stride, long out_stride, long is_gradient) {
  const Tile tile = tile_of_group(&tiling);
  FOR_ROWS(row, tile) FOR_COLUMNS(column, tile, 1) {
    const long4 at = PLACES(tile, row, column);
    Real largest = -INFINITY;
    for (long i = 0; i < length; ++i) largest = fmax(largest, x[at.s1 + i * stride].x);
    Pair sum = 0;
    Pair lost = 0;
    for (long i = 0; i < length; ++i)
      add_compensated(&sum, &lost, complex_term(x[at.s1 + i * stride], largest));
    const Real square = sum.x * sum.x + sum.y * sum.y;
    if (!is_gradient) {
      out[at.s0] = isinf(largest) && square == square
                       ? (Pair)(largest, 0)
                       : (Pair)(largest + log(square) / 2, atan2(sum.y, sum.x));
      continue;
    }
    // y_grad / conj(sum)
    const Pair g = y_grad[at.s2];
    Pair factor = (g.x * sum + g.y * (Pair)(-sum.y, sum.x)) / (largest == INFINITY ? NAN : square);
    if (largest == -INFINITY && square == 0) factor = 0;
    for (long i = 0; i < length; ++i) {
      const Pair term = complex_term(x[at.s1 + i * stride], largest);
      out[at.s0 + i * out_stride] = term.x * factor + term.y * (Pair)(factor.y, -factor.x);
    }
  }
}
