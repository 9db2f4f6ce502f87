// The operators whose results are computed element by element, in tiles.
#include <algorithm>
#include <cstdlib>

#include "operators.h"

namespace sternway_opencl {
namespace {

constexpr Long kWidestWord = 16;

/// Takes pairs of words as one, if every operand's rows consist of aligned pairs.
bool widen(Nest& nest, Long& samples) {
  const bool counts_samples = nest.strides[0][2] != 0;
  const int operands = counts_samples ? 3 : 2;
  Long bits = nest.shape[0] | (counts_samples ? samples : 0);
  for (int operand = 0; operand < operands; ++operand) {
    if (nest.strides[0][operand] != 1) return false;
    bits |= nest.start[operand];
    for (int axis = 1; axis < nest.rank; ++axis) bits |= nest.strides[axis][operand];
  }
  if (bits % 2 != 0) return false;
  nest.shape[0] /= 2;
  if (counts_samples) samples /= 2;
  for (int operand = 0; operand < operands; ++operand) {
    nest.start[operand] /= 2;
    for (int axis = 1; axis < nest.rank; ++axis) nest.strides[axis][operand] /= 2;
  }
  return true;
}

/// If the source is contiguous along another axis than the target, makes that axis 1.
bool arrange_transpose(Nest& nest) {
  constexpr Long kLeastExtent = 8;
  if (std::abs(nest.strides[0][1]) <= 1 || nest.shape[0] < kLeastExtent) return false;
  for (int axis = 1; axis < nest.rank; ++axis) {
    if (std::abs(nest.strides[axis][1]) != 1 || nest.shape[axis] < kLeastExtent) continue;
    std::swap(nest.shape[1], nest.shape[axis]);
    std::swap(nest.strides[1], nest.strides[axis]);
    return true;
  }
  return false;
}

/// See kernels/copy.cl for the operands.
void copy_words(const Call& call, Nest nest, const View& target, const View& source, Long samples = 1) {
  Long size = target.element_size;
  while (size < kWidestWord && widen(nest, samples)) size *= 2;
  const bool transposes = size < kWidestWord && arrange_transpose(nest);
  const Tiling square{.nest = nest, .rows = kTransposeTile, .columns = kTransposeTile, .team = 1};
  // A processor's cache does what local memory does on a GPU.
  call.launch({Program::copy, transposes && call.geometry.group > 1 ? "transpose_words" : "copy_words"},
              transposes ? square : call.tiling_of(nest), buffer_of(target), buffer_of(source), size,
              samples);
}

void copy_view(const Call& call, const View& target, const View& source) {
  copy_words(call, nest_of(axes_of({&target, &source}), starts_of({&target, &source})), target, source);
}

/// The part of `whole` that piece `index` stands for.
View part_of(const Call& call, View whole, const View& piece, std::size_t index) {
  whole.offset +=
      call.attributes<sternway_join_attributes>().starts[index] * whole.strides[1] * whole.element_size;
  whole.shape[1] = piece.shape[1];
  return whole;
}

struct FrameStrides {
  Long frame;
  Long place;
};

FrameStrides strides_of(const View& frames, const sternway_frame_attributes& shape) {
  return {frames.strides[shape.frames_last != 0 ? 2 : 1], frames.strides[shape.frames_last != 0 ? 1 : 2]};
}

}  // namespace

void copy(const Call& call) { copy_view(call, call.output(), call.input()); }

void concat(const Call& call) {
  for (std::size_t index = 0; const View* piece : call.inputs()) {
    copy_view(call, part_of(call, call.output(), *piece, index++), *piece);
  }
}

void split(const Call& call) {
  for (std::size_t index = 0; const View* piece : call.outputs()) {
    copy_view(call, *piece, part_of(call, call.input(), *piece, index++));
  }
}

void frame(const Call& call) {
  const auto& shape = call.attributes<sternway_frame_attributes>();
  const View& signal = call.input();
  const View& frames = call.output();
  const FrameStrides strides = strides_of(frames, shape);
  const Long step = signal.strides[1];
  const Nest nest = nest_of({{shape.outer, {frames.strides[0], signal.strides[0], 0}},
                             {shape.frames, {strides.frame, shape.hop * step, shape.hop}},
                             {shape.length, {strides.place, step, 1}},
                             {shape.inner, {frames.strides[3], signal.strides[2], 0}}},
                            {start_of(frames), start_of(signal) - shape.pad * step, -shape.pad});
  copy_words(call, nest, frames, signal, shape.samples);
}

void overlap_add(const Call& call) {
  const auto& shape = call.attributes<sternway_frame_attributes>();
  const View& frames = call.input();
  const View& signal = call.output();
  const FrameStrides strides = strides_of(frames, shape);
  const Long hop = shape.hop;
  const Long step = signal.strides[1];
  const Overlap overlap{.frames = shape.frames,
                        .length = shape.length,
                        .hop = hop,
                        .depth = ceil_div(shape.length, hop),
                        .frame_stride = strides.frame,
                        .sample_stride = strides.place};
  // The padded signal is rows of one hop. The samples are the end of a row, whole rows, and the start of one.
  for (Long done = 0; done < shape.samples;) {
    const Long row = (done + shape.pad) / hop;
    const Long column = (done + shape.pad) % hop;
    const Long columns = std::min(hop - column, shape.samples - done);
    const Long rows = columns == hop ? (shape.samples - done) / hop : 1;
    // There are more reads than writes, so the frames lead.
    const Nest nest = nest_of({{shape.outer, {signal.strides[0], frames.strides[0], 0, 0}},
                               {rows, {hop * step, strides.frame, 1, 0}},
                               {columns, {step, strides.place, 0, 1}},
                               {shape.inner, {signal.strides[2], frames.strides[3], 0, 0}}},
                              {start_of(signal) + done * step,
                               start_of(frames) + row * strides.frame + column * strides.place, row, column},
                              1);
    call.launch({Program::arithmetic, "overlap_frames", call.needs_float64(signal.dtype)},
                call.tiling_of(nest), overlap, buffer_of(signal), buffer_of(frames), Long{signal.dtype});
    done += rows * columns;
  }
}

void cast(const Call& call) {
  const View& x = call.input();
  const View& y = call.output();
  const auto [lower, higher] = std::minmax(x.dtype, y.dtype);
  const bool vectors = lower >= STERNWAY_FLOAT16 && higher <= STERNWAY_FLOAT32;
  const Nest nest = nest_of(axes_of({&y, &x}), starts_of({&y, &x}));
  call.launch({Program::arithmetic, vectors ? "cast_vectors" : "cast_elements",
               call.needs_float64(x.dtype) || call.needs_float64(y.dtype)},
              call.tiling_of(nest, vectors ? call.geometry.lanes : 1), buffer_of(y), buffer_of(x),
              Long{y.dtype}, Long{x.dtype});
}

void sum_rows(const Call& call) {
  const auto& groups = call.attributes<sternway_row_attributes>();
  const View& x = call.input();
  const View& y = call.output();
  const bool in_float64 = call.needs_float64(y.dtype);
  const Long rows = y.shape[0];
  std::vector<Long> table(rows + 1 + groups.source_count);
  for (Long row = 0; row <= rows; ++row) table[row] = rows + 1 + groups.splits[row];
  for (Long i = 0; i < groups.source_count; ++i) table[rows + 1 + i] = groups.sources[i] * x.strides[0];
  const Nest nest = nest_of({{rows, {y.strides[0], 0, 1}}, {y.shape[1], {y.strides[1], x.strides[1], 0}}},
                            starts_of({&y, &x}));
  call.launch({Program::arithmetic, "sum_row_groups", in_float64}, call.tiling_of(nest), buffer_of(y),
              buffer_of(x), call.upload(table), Long{y.dtype}, Long{y.element_size},
              static_cast<Long>(groups.fill));
}

}  // namespace sternway_opencl
