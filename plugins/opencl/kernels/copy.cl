// Copies of words of `size` bytes from operand 1 to operand 0. Operand 2 counts samples: where it is outside
// [0, samples) the source is padding, which is zero and is never read.

#define IS_SAMPLE(index) ((ulong)(index) < (ulong)samples)

#define COPY_TILE(Word)                                                                                 \
  FOR_ROWS(row, tile) {                                                                                 \
    const long4 at = PLACES(tile, row, 0);                                                              \
    global Word* const to = AS(Word, target) + at.s0;                                                   \
    global const Word* const from = AS(const Word, source);                                             \
    if (tile.right.s0 == 1 && tile.right.s1 == 1 && IS_SAMPLE(at.s2) &&                                 \
        IS_SAMPLE(at.s2 + (tile.columns - 1) * tile.right.s2)) {                                        \
      FOR_COLUMNS(column, tile, 1) to[column] = from[at.s1 + column];                                   \
    } else {                                                                                            \
      FOR_COLUMNS(column, tile, 1) {                                                                    \
        to[column * tile.right.s0] =                                                                    \
            IS_SAMPLE(at.s2 + column * tile.right.s2) ? from[at.s1 + column * tile.right.s1] : (Word)0; \
      }                                                                                                 \
    }                                                                                                   \
  }

KERNEL copy_words(Tiling tiling, global uchar* target, global const uchar* source, long size, long samples) {
  const Tile tile = tile_of_group(&tiling);
  if (size == 1) COPY_TILE(uchar)
  if (size == 2) COPY_TILE(ushort)
  if (size == 4) COPY_TILE(uint)
  if (size == 8) COPY_TILE(ulong)
  if (size == 16) COPY_TILE(uint4)
}

/// For a source that is contiguous down the rows. The tile passes through local memory, so that reads and
/// writes are both coalesced.
KERNEL transpose_words(Tiling tiling, global uchar* target, global const uchar* source, long size,
                       long samples) {
  // The spare column keeps a column's words in different banks.
  local long words[kTransposeTile][kTransposeTile + 1];
  const Tile tile = tile_of_group(&tiling);
  const int dtype = word_of_size(size);
  for (int i = ITEM; i < kTransposeTile * tile.columns; i += GROUP) {
    const long row = i % kTransposeTile;
    const long column = i / kTransposeTile;
    const long4 at = PLACES(tile, row, column);
    words[row][column] = row < tile.rows && IS_SAMPLE(at.s2) ? load_integer(source, at.s1, dtype) : 0;
  }
  SYNC_LOCAL;
  for (int i = ITEM; i < kTransposeTile * tile.rows; i += GROUP) {
    const long row = i / kTransposeTile;
    const long column = i % kTransposeTile;
    if (column < tile.columns) store_integer(target, PLACES(tile, row, column).s0, dtype, words[row][column]);
  }
}
