// What the host tells the kernels. Both compilers read this file, so no struct has padding. Starts and
// strides count elements.
#ifndef STERNWAY_OPENCL_PLANS_H
#define STERNWAY_OPENCL_PLANS_H

#ifdef __cplusplus
#include <cstdint>
using Long = std::int64_t;
#else
typedef long Long;
#endif

enum {
  kBool,
  kInt8,
  kUInt8,
  kInt16,
  kInt32,
  kInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kComplex64,
  kComplex128,
  kFloat8E4M3,
  kFloat8E5M2
};

enum { kAdd, kSubtract, kMultiply, kExp };

enum { kNestAxes = 8, kNestOperands = 4 };

/// Nested loops, axis 0 innermost, that step through several operands together. Operand 0 is the result. An
/// operand may also be a mere counter, such as the number of a sample.
typedef struct {
  Long rank;
  Long shape[kNestAxes];
  Long start[kNestOperands];
  Long strides[kNestAxes][kNestOperands];
} Nest;

enum { kTransposeTile = 32 };

/// A work-group takes `rows` of axis 1 by `columns` of axis 0, with `team` work-items to a row.
typedef struct {
  Nest nest;
  Long rows;
  Long columns;
  Long team;
} Tiling;

typedef struct {
  Long frames;
  Long length;
  Long hop;
  /// The most frames that share a sample.
  Long depth;
  Long frame_stride;
  Long sample_stride;
} Overlap;

enum { kSoftmax, kSafeSoftmax, kLogSoftmax, kLogsumexp, kLogsumexpGrad, kSoftmaxGrad, kLogSoftmaxGrad };

typedef struct {
  /// The axes that number the slices.
  Nest nest;
  Long length;
  Long strides[kNestOperands];
  /// Whether a vector's lanes are neighbouring slices, rather than neighbours within one.
  Long across;
  Long team;
  Long parts;
  Long part_length;
  /// A team takes `turns` units, each a part of a slice or of a vector of slices.
  Long units;
  Long turns;
  Long rule;
  Long dtype;
} SlicePlan;

/// CTC's blank states are kept on every so many frames, where the total weight is measured afresh. Dividing
/// by the total at the last frame would let rounding drift to 1e-5 over 20,000 frames.
enum { kFramesPerAnchor = 16 };

/// The digits of a weight's power on the exact route; see ctc_exact.cl.
enum { kFloatDigits = 5, kDoubleDigits = 40 };

enum { kInvalid, kInfeasible, kFeasible };

typedef struct {
  Long state;
  Long score_start;
  Long grad_start;
  Long frames;
  /// The frames that it occupies, padding included.
  Long capacity;
  /// Both are 0 unless it is feasible. Each distinct class of its target has a slot; slot 0 is the blank's.
  Long labels;
  Long slots;
  /// Where its labels + 2 positions start among all sequences'.
  Long first_position;
  /// Likewise its norms [frames], emissions [frames, slots], label states [frames, labels] and blank states
  /// [anchors, 2 directions, labels + 1].
  Long first_norm;
  Long first_emission;
  Long first_label_state;
  Long first_blank_state;
  /// The bits of two numbers of the loss's dtype.
  Long loss_weight;
  Long grad_weight;
} Sequence;

/// Record i describes label i, the i-th label in the order of classes, and slot i. That order lets one
/// work-item sum the posteriors of a class, with no atomics.
typedef struct {
  int label;
  int slot;
  int sorted;
  int slot_class;
  /// Where the slot's labels start in the order of classes.
  int slot_start;
} Position;

typedef struct {
  Long batch;
  Long most_frames;
  Long classes;
  Long blank;
  Long dtype;
  Long score_frame_stride;
  Long grad_frame_stride;
  Long loss_start;
  Long loss_stride;
  Long has_loss_grad;
  Long loss_grad_start;
  Long loss_grad_stride;
  Long from_logits;
  Long zero_infinity;
  Long reduced;
  Long with_grad;
  /// Work-items to a frame, and frames to a team.
  Long team;
  Long turns;
} CtcPlan;

#endif
