/* The interface between sternway (the host) and an accelerator plug-in. docs/plugins.md is the guide.
 *
 * A plug-in is a shared library that includes this header, links nothing of sternway, and exports one
 * function, sternway_plugin_entry. The host checks arguments, allocates results, caches memory and runs the
 * tape; the plug-in supplies memory, copies and kernels.
 *
 * Compatibility. Every struct starts with `size`, which its maker sets to its own sizeof. Structs only ever
 * grow at the end, past their old size, so a reader ignores the fields that it does not know and takes those
 * that lie past `size` as zero (see STERNWAY_HAS_FIELD). For that reason lists hold pointers to structs,
 * never structs. Constants keep their values. STERNWAY_PLUGIN_VERSION changes only if these rules have to be
 * broken.
 *
 * Errors. Every call, in either direction, returns a status, and on failure gives `error` a message. A call
 * that fails keeps nothing that it acquired. No exception or longjmp may leave a call.
 *
 * Lifetimes. What a pointer argument points to is valid only during the call, unless stated otherwise. The
 * plug-in's tables and names must stay valid for good: a plug-in that has loaded is never unloaded.
 */
#ifndef STERNWAY_PLUGIN_H
#define STERNWAY_PLUGIN_H

/* NOLINTBEGIN(modernize-*,readability-identifier-naming,performance-enum-size): this is C. */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define STERNWAY_PLUGIN_VERSION 1
#define STERNWAY_MAX_RANK 8

/* Whether the maker of the struct at `pointer`, a `type`, knew `field`. Needed only for fields that are
 * marked as added later; there are none yet. */
#define STERNWAY_HAS_FIELD(type, pointer, field) \
  ((pointer)->size >= offsetof(type, field) + sizeof((pointer)->field))

/* ---- Statuses ---- */

typedef int32_t sternway_status;
enum {
  STERNWAY_OK = 0,
  /* The user gets a DeviceError, as for any status that the host does not know. */
  STERNWAY_FAILED = 1,
  /* The user gets a MemoryError. */
  STERNWAY_OUT_OF_MEMORY = 2,
  /* From a kernel that has written nothing: it cannot serve this call, say for its size or its target dtype.
   * The user gets a TypeError, or the round trip through the CPU if that is switched on. */
  STERNWAY_NOT_SUPPORTED = 3
};

typedef struct sternway_error {
  size_t size;
  /* Copies `text`, of any length, in place of the message so far. The host adds the operator, the device and
   * the name of the call. */
  void (*set_message)(struct sternway_error* error, const char* text);
} sternway_error;

/* For `return sternway_fail(error, STERNWAY_FAILED, "why");`. */
static inline sternway_status sternway_fail(sternway_error* error, sternway_status status, const char* text) {
  error->set_message(error, text);
  return status;
}

/* ---- Values ---- */

typedef int32_t sternway_dtype;
enum {
  STERNWAY_BOOL = 0, /* one byte, 0 or 1 */
  STERNWAY_INT8 = 1,
  STERNWAY_UINT8 = 2,
  STERNWAY_INT16 = 3,
  STERNWAY_INT32 = 4,
  STERNWAY_INT64 = 5,
  STERNWAY_FLOAT16 = 6,
  STERNWAY_BFLOAT16 = 7,
  STERNWAY_FLOAT32 = 8,
  STERNWAY_FLOAT64 = 9,
  /* The extended dtypes; see STERNWAY_KERNEL_EXTENDED_DTYPES. */
  STERNWAY_COMPLEX64 = 10, /* two float32, the real part first */
  STERNWAY_COMPLEX128 = 11,
  STERNWAY_FLOAT8_E4M3FN = 12,
  STERNWAY_FLOAT8_E5M2 = 13
};

/* Sets of dtypes. Their meaning is fixed: a dtype that is added later will not be in them. */
#define STERNWAY_DTYPE_BIT(dtype) (UINT64_C(1) << (dtype))
#define STERNWAY_INTEGER_DTYPES UINT64_C(0x03e)
#define STERNWAY_FLOATING_DTYPES UINT64_C(0x3c0)
#define STERNWAY_ALL_DTYPES UINT64_C(0x3ff) /* all but the extended ones */
#define STERNWAY_COMPLEX_DTYPES UINT64_C(0xc00)
#define STERNWAY_FLOAT8_DTYPES UINT64_C(0x3000)

/* A handle from `allocate`, or the plug-in's own stream handle. The host only stores and compares them. */
typedef void* sternway_buffer;
typedef void* sternway_stream;

/* Elements in a buffer. Element (i, j, ...) lies at byte
 *     offset + (i * strides[0] + j * strides[1] + ...) * element_size.
 * Every view that a kernel gets has at least one element, and an output never has two at one place. */
typedef struct sternway_view {
  size_t size;
  sternway_buffer buffer;
  int64_t offset; /* in bytes; a multiple of element_size, and often of nothing larger */
  sternway_dtype dtype;
  int32_t element_size;
  int32_t rank;       /* at least 1 */
  int32_t contiguous; /* whether the elements lie in row-major order with no gaps */
  int64_t count;      /* the product of the shape; it may pass 2^31 */
  int64_t shape[STERNWAY_MAX_RANK];
  int64_t strides[STERNWAY_MAX_RANK]; /* in elements; may be negative, and in an input zero */
} sternway_view;

/* ---- Calling a kernel ---- */

/* Where a call is to run. */
typedef struct sternway_context {
  size_t size;
  void* state;            /* what `start` gave */
  int32_t device;         /* from 0 */
  sternway_stream stream; /* NULL is the device's default stream. Work on one stream runs in order. */
} sternway_context;

typedef struct sternway_call {
  size_t size;
  const sternway_context* context;
  void* user_data; /* as registered */
  const sternway_view* const* inputs;
  int64_t input_count;
  const sternway_view* const* outputs;
  int64_t output_count;
  const void* attributes; /* the struct that the kernel's contract names, or NULL */

  /* Scoped scratch: a buffer of at least `bytes` (not 0), uninitialised, for work that this call queues on
   * its stream. The host takes it back when the kernel returns, whatever the status. */
  sternway_status (*take_scratch)(const struct sternway_call* call, size_t bytes, sternway_buffer* buffer,
                                  sternway_error* error);
  /* Scoped scratch that holds a copy of `bytes` (not 0) of host memory. */
  sternway_status (*upload)(const struct sternway_call* call, const void* source, size_t bytes,
                            sternway_buffer* buffer, sternway_error* error);
} sternway_call;

/* Queues work on the call's stream that writes every element of the outputs and nothing else; it need not
 * wait. The arguments have been checked. No output shares memory with an input, except that where a contract
 * says "in place" the first output may be the very same elements as an input. The same input must give the
 * same bits on every run. The half types are computed in float32 and rounded once, and a NaN is never hidden.
 * sternway/ops.h gives each operator's results in full. */
typedef sternway_status (*sternway_kernel_function)(const sternway_call* call, sternway_error* error);

/* ---- The kernels and their contracts ----
 *
 * A contract reads "name": inputs -> outputs. The host merges axes to give views the stated shapes, through
 * scratch where the strides do not allow it, and deals with empty values itself. All views have the dtype of
 * the first input unless stated otherwise. Every kernel is optional, but strided views and constants need
 * "copy".
 *
 * BASIC KERNELS, without attributes. With all of these for float32 or float64, the host composes softmax,
 * log_softmax, logsumexp and their gradients, wherever the plug-in has no kernel of its own for them. With
 * "cast" too, it composes them for the half types from the float32 ones. Infinities and NaN follow IEEE 754.
 * Their second derivatives always need "subtract", "multiply", "exp" and "reduce_sum".
 *
 *   "copy": x -> y                  The same bits. It serves `assign`. Offer every dtype.
 *   "add": a, b -> a + b            In place. It also serves the tape, which sums gradients with it.
 *   "subtract": a, b -> a - b       In place.
 *   "multiply": a, b -> a * b       In place.
 *   "exp", "log": x -> y            In place. Within about 2 ulp; exp(0) is 1, and log(1) is 0.
 *     All views of one of these calls have the same shape, of any rank; an input broadcasts by zero strides.
 *
 *   "reduce_max": x [outer, length, inner] -> y [outer, 1, inner]     NaN if the slice holds one.
 *   "reduce_sum": x [outer, length, inner] -> y [outer, 1, inner]     Sum pairwise or in a wider type.
 *
 * CAST, without attributes.
 *
 *   "cast": x -> y                  In place. One shape, of any rank; y has any other dtype. Rounds once, to
 *     nearest even. Floating to integer truncates and saturates, and NaN gives 0; integer to integer wraps;
 *     to bool is `!= 0`. y has an extended dtype only if "cast" is registered for that one too. Complex to
 *     real keeps the real part, and float8_e4m3fn saturates at 448.
 */

/* SLICES. Values are [outer, length, inner], and a slice runs along `length`. Those marked ' are
 * [outer, 1, inner].
 *
 *   "softmax": x -> y                       In place. -inf gives exactly 0. A slice with +inf or NaN is all
 *                                           NaN, and so is one of -inf unless `safe`, which makes it 0.
 *   "log_softmax": x -> y                   In place. The same edges, never `safe`.
 *   "softmax_grad": y, dy -> dx             In place. y * (dy - sum(dy * y))
 *   "log_softmax_grad": y, dy -> dx         In place. dy - exp(y) * sum(dy)
 *   "logsumexp": x -> y'                    A slice of -inf gives -inf; one with +inf, and no NaN, +inf.
 *   "logsumexp_grad": x, y', dy' -> dx      dy * (the safe softmax of x). y has been rounded, so exp(x - y)
 *                                           loses digits when y is large. A complex softmax is conjugated.
 */
typedef struct sternway_slice_attributes {
  size_t size;
  int32_t safe; /* only for "softmax" */
} sternway_slice_attributes;

/* FRAMING. A signal is [outer, samples, inner]. Its frames are [outer, frames, length, inner], or with
 * `frames_last` [outer, length, frames, 1]. Place p of frame f stands for sample f * hop + p - pad.
 *
 *   "frame": signal -> frames               Places outside the signal get 0.
 *   "overlap_add": frames -> signal         Each sample is the sum, in rising frame order, of the places that
 *                                           stand for it, or 0. Integers wrap; never bool. It also serves
 *                                           `frame_grad`, so mind `pad`, and samples that no frame reaches.
 */
typedef struct sternway_frame_attributes {
  size_t size;
  int64_t outer;
  int64_t samples;
  int64_t inner;
  int64_t frames;
  int64_t length;
  int64_t hop; /* positive; it may exceed `length` */
  int64_t pad;
  int32_t frames_last;
} sternway_frame_attributes;

/* JOINING. The whole is [outer, extent, inner], and piece i is the part [outer, its own extent, inner] that
 * begins at starts[i] on the middle axis. There may be any number of pieces. Those that are empty or not
 * needed are left out.
 *
 *   "concat": pieces... -> whole
 *   "split": whole -> pieces...             It also serves `concat_grad`.
 */
typedef struct sternway_join_attributes {
  size_t size;
  const int64_t* starts; /* host memory; rising */
} sternway_join_attributes;

/* ROW SUMS, with which the host pads and unpads ragged values, and merges and densifies row-sparse ones.
 *
 *   "sum_rows": x [input rows, width] -> y [rows, width]
 *     Row r of y is the sum, in order, of the rows sources[splits[r]] to sources[splits[r + 1] - 1] of x. A
 *     group of one is copied bit for bit, and an empty group is `fill`. Integers wrap; bool sums by "or".
 */
typedef struct sternway_row_attributes {
  size_t size;
  const int64_t* splits;  /* host memory, [rows + 1] */
  const int64_t* sources; /* host memory, [source_count] */
  int64_t source_count;   /* at least 1 */
  uint64_t fill;          /* its low element_size bytes are the element; of complex128, the real part */
} sternway_row_attributes;

/* CTC. The host resolves padded, batch-first and ragged scores and all forms of targets into the arrays
 * below. The scores and the gradient keep their own shapes, of which a kernel needs only `buffer` and
 * `offset`: counted in elements from there, the score of class c in frame t of sequence b lies at
 *     score_starts[b] + t * score_frame_stride + c
 * and its gradient likewise. A loss and `loss_grad` are float64 for float64 scores, and otherwise float32.
 *
 *   "ctc_loss": scores -> loss
 *     A sequence's loss is minus the logarithm of the total weight of its paths. With `from_logits` the
 *     weights are the softmax of each frame and the loss is never negative; otherwise they are exp(score).
 *     Without a path the loss is +inf, or 0 with `zero_infinity`. No frames and no labels give 0. NaN or +inf
 *     in one of its frames gives NaN. Frames from frames[b] on are never read.
 *     `loss` is [batch], or if `reduced` [1], holding the sum of loss_weights[b] * (the loss of b).
 *
 *   "ctc_loss_and_grad": scores, loss_grad [batch] -> loss, grad
 *     grad is loss_grad[b] * grad_weights[b] * (softmax - posterior), or without `from_logits` the same
 *     factors times minus the posterior. inputs[1] is NULL where loss_grad is all ones. grad is 0 for a
 *     sequence without a path, NaN in the frames of one whose loss is NaN, and 0 in the frames from frames[b]
 *     to capacities[b].
 *
 *   "ctc_loss_grad": saved, loss_grad [batch] -> grad
 *     In place. `saved` takes the place of the scores, and there are no labels. grad is loss_grad[b] *
 *     grad_weights[b] * saved. Whatever those factors are, it is 0 where `saved` is, and in the frames from
 *     frames[b] to capacities[b].
 */
typedef struct sternway_ctc_attributes {
  size_t size;
  int64_t batch;
  int64_t classes;
  int64_t blank; /* in [0, classes) */
  int32_t from_logits;
  int32_t zero_infinity;
  int32_t reduced;
  int64_t score_frame_stride;
  int64_t grad_frame_stride;
  int64_t most_frames;  /* the largest of `frames`; may be 0 */
  int64_t most_labels;  /* the largest of `label_counts`; may be 0, or exceed most_frames */
  int64_t total_labels; /* the sum of `label_counts` */

  /* Host memory, [batch] each. */
  const int64_t* score_starts;
  const int64_t* grad_starts;
  const int64_t* frames;
  const int64_t* capacities; /* frames, padding included */
  const int64_t* label_starts;
  const int64_t* label_counts;
  const double* loss_weights;
  const double* grad_weights;
  /* Not 0 for a sequence whose labels or lengths were on the device and are out of range. Its loss is NaN,
   * and so is the gradient in its frames. It has no labels and its `frames` is in range. */
  const uint8_t* invalid;

  /* Host memory, [total_labels]: in [0, classes), and never the blank. */
  const int32_t* labels;
} sternway_ctc_attributes;

/* ---- Registering kernels ---- */

enum {
  /* The host gives this kernel only contiguous views, through scratch where need be. Not for "copy". */
  STERNWAY_KERNEL_NEEDS_CONTIGUOUS = 1,
  /* Without this flag, the extended dtypes in `dtypes` are ignored. Where a kernel lacks them, the host
   * moves, sums and casts complex values as two strided real views, moves float8 as uint8, and sums float8
   * through "cast" and float32. So only float8's "cast" and complex "logsumexp" and its gradient need new
   * code. */
  STERNWAY_KERNEL_EXTENDED_DTYPES = 2
};

typedef struct sternway_kernel {
  size_t size;
  const char* name; /* one of the contracts above */
  uint64_t dtypes;  /* of the first input; a set of STERNWAY_DTYPE_BIT */
  uint64_t flags;   /* STERNWAY_KERNEL_* */
  sternway_kernel_function function;
  void* user_data;
} sternway_kernel;

/* What the host offers to `start`, during that call only. */
typedef struct sternway_host {
  size_t size;
  uint32_t version; /* the host's STERNWAY_PLUGIN_VERSION */
  /* Copies `kernel`, which then serves all of the plug-in's devices. Dtypes that the host or the contract
   * does not have are ignored. A name or a flag that this host does not know gives STERNWAY_NOT_SUPPORTED,
   * which a plug-in that is newer than its host can ignore. Any other failure, such as a second kernel for
   * one name and dtype, fails the load. */
  sternway_status (*register_kernel)(const struct sternway_host* host, const sternway_kernel* kernel,
                                     sternway_error* error);
} sternway_host;

/* ---- The plug-in's tables. Functions are required unless marked optional, which means "may be NULL". ----
 */

typedef struct sternway_device_table {
  size_t size;
  /* Called once, after `start`. At least 1. */
  sternway_status (*count)(void* state, int32_t* count, sternway_error* error);
  /* Waits for the work on all of the device's streams. */
  sternway_status (*synchronize)(const sternway_context* context, sternway_error* error);
} sternway_device_table;

/* The host keeps a bounded cache on top of these, so they may be slow. */
typedef struct sternway_memory_table {
  size_t size;
  /* `bytes` (never 0), aligned to 64, for use on any stream. The handle is not NULL and differs from every
   * other live one. After STERNWAY_OUT_OF_MEMORY the host empties its cache and tries once more. */
  sternway_status (*allocate)(const sternway_context* context, size_t bytes, sternway_buffer* buffer,
                              sternway_error* error);
  /* The host has synchronized the device first, and never uses the handle again, whatever the status. */
  sternway_status (*release)(const sternway_context* context, sternway_buffer buffer, size_t bytes,
                             sternway_error* error);
} sternway_memory_table;

/* Copies take their turn on the context's stream. Offsets are in bytes, and `bytes` is never 0. */
typedef struct sternway_copy_table {
  size_t size;
  /* `source` may be freed as soon as this returns. */
  sternway_status (*to_device)(const sternway_context* context, sternway_buffer target, int64_t target_offset,
                               const void* source, size_t bytes, sternway_error* error);
  /* Returns when the bytes have arrived. */
  sternway_status (*to_host)(const sternway_context* context, void* target, sternway_buffer source,
                             int64_t source_offset, size_t bytes, sternway_error* error);
  /* Optional: used instead of the "copy" kernel between contiguous views. The ranges never overlap, but may
   * lie in one buffer. */
  sternway_status (*on_device)(const sternway_context* context, sternway_buffer target, int64_t target_offset,
                               sternway_buffer source, int64_t source_offset, size_t bytes,
                               sternway_error* error);
} sternway_copy_table;

typedef struct sternway_stream_table {
  size_t size;
  /* A new stream, not NULL, on the context's device. */
  sternway_status (*create)(const sternway_context* context, sternway_stream* stream, sternway_error* error);
  /* Ends the context's stream, which the host has synchronized, and never uses again. */
  sternway_status (*destroy)(const sternway_context* context, sternway_error* error);
  /* Waits for the work on the context's stream. */
  sternway_status (*synchronize)(const sternway_context* context, sternway_error* error);
  /* Optional: makes later work on the context's stream start after all that is now queued on `awaited`,
   * without blocking. Where it is missing the host synchronizes `awaited`. */
  sternway_status (*wait)(const sternway_context* context, sternway_stream awaited, sternway_error* error);
} sternway_stream_table;

enum {
  /* Calls may come from several threads at once, on one stream too. Without this flag the host makes one
   * call at a time, though from any thread. */
  STERNWAY_PLUGIN_THREAD_SAFE = 1
};

typedef struct sternway_plugin {
  size_t size;
  uint32_t version; /* STERNWAY_PLUGIN_VERSION; it and `size` stay in these places in every version */
  /* Devices are called "name:0", "name:1", ...: a lower-case letter, then up to 31 of those, digits and _. */
  const char* name;
  uint64_t flags; /* STERNWAY_PLUGIN_*; the host ignores those that it does not know */
  /* Finds the devices, registers the kernels, and may set `*state`. If it fails, nothing stays registered,
   * and a later load may call it again. */
  sternway_status (*start)(const sternway_host* host, void** state, sternway_error* error);
  /* Optional: undoes a `start` that succeeded, if the load fails after it. When the process exits the host
   * only synchronizes the devices, since other threads may still be using them. */
  sternway_status (*stop)(void* state, sternway_error* error);
  const sternway_device_table* devices;
  const sternway_memory_table* memory;
  const sternway_copy_table* copies;
  const sternway_stream_table* streams; /* optional: without it a device has only its default stream */
} sternway_plugin;

#if defined(__GNUC__)
#define STERNWAY_PLUGIN_EXPORT __attribute__((visibility("default")))
#else
#define STERNWAY_PLUGIN_EXPORT
#endif

/* The one entry point. It sets `*plugin` and does nothing else, as the host has yet to check the version.
 * `host_version` lets one library serve hosts of several versions; STERNWAY_NOT_SUPPORTED refuses it. */
STERNWAY_PLUGIN_EXPORT sternway_status sternway_plugin_entry(uint32_t host_version,
                                                             const sternway_plugin** plugin,
                                                             sternway_error* error);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming,performance-enum-size) */

#endif
