/* warp-transducer's C interface, served by sternway. Names, values and layouts are binary compatible with
 * the libwarprnnt.so in Paddle. */
#ifndef STERNWAY_WARPCTC_RNNT_H
#define STERNWAY_WARPCTC_RNNT_H

/* NOLINTBEGIN: this is C, and its names are warp-transducer's. */
#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The same type as in CUDA's headers, which therefore need not be included. */
typedef struct CUstream_st* CUstream;

typedef enum {
  RNNT_STATUS_SUCCESS = 0,
  /* Host or device memory ran out. */
  RNNT_STATUS_MEMOPS_FAILED = 1,
  /* A null pointer, or a size, length, label or option out of range. Nothing was written. */
  RNNT_STATUS_INVALID_VALUE = 2,
  /* RNNT_GPU without a usable GPU, or a failure that its driver reported. */
  RNNT_STATUS_EXECUTION_FAILED = 3,
  RNNT_STATUS_UNKNOWN_ERROR = 4
} rnntStatus_t;

typedef enum { RNNT_CPU = 0, RNNT_GPU = 1 } rnntComputeLocation;

/* Zero it before setting its fields. */
typedef struct rnntOptions {
  rnntComputeLocation loc;
  /* For RNNT_CPU: the most threads to use, or 0 for every core. */
  unsigned int num_threads;
  /* For RNNT_GPU. */
  CUstream stream;
  /* In [0, alphabet_size). */
  int blank_label;
  /* The padded number of frames. */
  int maxT;
  /* The padded number of labels, plus 1. */
  int maxU;
  /* For RNNT_CPU: false means [maxT, maxU, minibatch, alphabet_size]. On a GPU the batch is always first. */
  bool batch_first;
  /* The gradient counts each label's posterior 1 + this many times; the cost is unchanged. Not negative. */
  float fastemit_lambda;
} rnntOptions;

/* The version of the interface, which is 1. */
int get_warprnnt_version(void);

/* A static string. A call that fails also writes its reason to stderr. */
const char* rnntGetStatusString(rnntStatus_t status);

/* The RNN-T loss of each sequence, and its gradient by `activations` unless `gradients` is null.
 *
 * RNNT_GPU takes logits and applies a softmax. RNNT_CPU takes log-probabilities as they are, so its gradient
 * is minus the posterior of each arc.
 *
 * In the memory that `options.loc` names:
 *   activations    contiguous [minibatch, maxT, maxU, alphabet_size], but see `batch_first`
 *   gradients      the same shape; all of it is written, padding with 0
 *   labels         padded [minibatch, maxU - 1]; none within a length may be the blank
 *   label_lengths  [minibatch]
 *   input_lengths  [minibatch]
 *   workspace      as many bytes as get_rnnt_workspace_size gives
 * Always in host memory:
 *   costs          [minibatch]; for RNNT_GPU the call waits for the stream in order to fill it
 *
 * A sequence with no path has cost +inf and gradient 0. On a GPU, a label or length out of range gives that
 * sequence the cost NaN and not a status. Any thread may call at any time. */
rnntStatus_t compute_rnnt_loss(const float* activations, float* gradients, const int* labels,
                               const int* label_lengths, const int* input_lengths, int alphabet_size,
                               int minibatch, float* costs, void* workspace, rnntOptions options);
rnntStatus_t compute_rnnt_loss_fp64(const double* activations, double* gradients, const int* labels,
                                    const int* label_lengths, const int* input_lengths, int alphabet_size,
                                    int minibatch, double* costs, void* workspace, rnntOptions options);

/* A small positive size, since sternway keeps scratch of its own between calls. */
rnntStatus_t get_rnnt_workspace_size(int maxT, int maxU, int minibatch, bool gpu, size_t* size_bytes,
                                     size_t element_size);

#ifdef __cplusplus
}
#endif
/* NOLINTEND */

#endif
