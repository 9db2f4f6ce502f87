// A work-group's share of an element-wise operation.

typedef struct {
  /// Each operand's place at the tile's first element, and its steps to the next row and column.
  long4 corner;
  long4 down;
  long4 right;
  int rows;
  int columns;
  int team;
} Tile;

INLINE Tile tile_of_group(const Tiling* tiling) {
  const Nest* const nest = &tiling->nest;
  long index = get_group_id(0);
  long column_tiles = nest->shape[0] + tiling->columns - 1;
  long row_tiles = nest->shape[1] + tiling->rows - 1;
  take_digit(&column_tiles, tiling->columns);
  take_digit(&row_tiles, tiling->rows);
  const long column = take_digit(&index, column_tiles) * tiling->columns;
  const long row = take_digit(&index, row_tiles) * tiling->rows;

  Tile tile;
  tile.right = strides_of(nest, 0);
  tile.down = strides_of(nest, 1);
  tile.corner = locate(nest, 2, index) + row * tile.down + column * tile.right;
  tile.rows = (int)SMALLER(nest->shape[1] - row, tiling->rows);
  tile.columns = (int)SMALLER(nest->shape[0] - column, tiling->columns);
  tile.team = TEAM_SIZE(tiling->team);
  return tile;
}

// Neighbouring work-items take neighbouring columns, `width` at a time.
#define FOR_ROWS(row, tile) for (long row = ITEM / tile.team; row < tile.rows; row += GROUP / tile.team)
#define FOR_COLUMNS(column, tile, width) \
  for (long column = ITEM % tile.team * width; column < tile.columns; column += tile.team * width)
#define PLACES(tile, row, column) (tile.corner + row * tile.down + column * tile.right)
