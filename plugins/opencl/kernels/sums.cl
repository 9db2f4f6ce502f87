// overlap_add and sum_rows. One work-item adds up all the terms of a result, in a fixed order.

/// Only the member that suits the dtype is used.
typedef struct {
  Real real;
  ulong integer;
} Sum;

INLINE void add_element(Sum* sum, global const uchar* buffer, long at, int dtype) {
  if (dtype <= kInt64) {
    sum->integer += load_integer(buffer, at, dtype);
  } else {
    sum->real += load_real(buffer, at, dtype);
  }
}

INLINE void store_sum(global uchar* buffer, long at, int dtype, Sum sum) {
  if (dtype <= kInt64) {
    store_integer(buffer, at, dtype, sum.integer);
  } else {
    store_real(buffer, at, dtype, sum.real);
  }
}

/// Operands 2 and 3 count q and r, for sample q * hop + r of the padded signal. That is sample r + k * hop of
/// frame q - k, for each k where there is one. Operand 1 is its place for k = 0.
INLINE void overlap_tile(Tile tile, Overlap overlap, global uchar* signal, global const uchar* frames,
                         int dtype) {
  const long step = overlap.hop * overlap.sample_stride - overlap.frame_stride;
  const long deepest = overlap.depth - 1;
  FOR_ROWS(row, tile) FOR_COLUMNS(column, tile, 1) {
    const long4 at = PLACES(tile, row, column);
    const long first = LARGER(at.s2 - overlap.frames + 1, 0);
    const long last = SMALLER(at.s2, deepest - (at.s3 + deepest * overlap.hop >= overlap.length));
    Sum sum = {0, 0};
    for (long k = last; k >= first; --k) add_element(&sum, frames, at.s1 + k * step, dtype);
    store_sum(signal, at.s0, dtype, sum);
  }
}

KERNEL overlap_frames(Tiling tiling, Overlap overlap, global uchar* signal, global const uchar* frames,
                      long dtype) {
  const Tile tile = tile_of_group(&tiling);
  // The commonest dtype gets loops with no switch in them.
  if (dtype == kReal) {
    overlap_tile(tile, overlap, signal, frames, kReal);
  } else {
    overlap_tile(tile, overlap, signal, frames, dtype);
  }
}

/// Operand 1 is the place within a row of `x`, and operand 2 counts the rows of `y`. Row i sums the rows that
/// start at groups[groups[i]] to groups[groups[i + 1] - 1].
KERNEL sum_row_groups(Tiling tiling, global uchar* y, global const uchar* x, global const long* groups,
                      long dtype, long size, long fill) {
  const Tile tile = tile_of_group(&tiling);
  const int word = word_of_size(size);
  FOR_ROWS(row, tile) FOR_COLUMNS(column, tile, 1) {
    const long4 at = PLACES(tile, row, column);
    const long begin = groups[at.s2];
    const long end = groups[at.s2 + 1];
    if (end - begin <= 1) {
      // A row with one source keeps its bits.
      store_integer(y, at.s0, word, begin == end ? fill : load_integer(x, at.s1 + groups[begin], word));
      continue;
    }
    Sum sum = {-LITERAL(0.0), 0};
    for (long link = begin; link < end; ++link) add_element(&sum, x, at.s1 + groups[link], dtype);
    store_sum(y, at.s0, dtype, sum);
  }
}
