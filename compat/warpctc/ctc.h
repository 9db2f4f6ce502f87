/* warp-ctc's C interface, served by sternway. Names, values and layouts are binary compatible with it. */
#ifndef STERNWAY_WARPCTC_CTC_H
#define STERNWAY_WARPCTC_CTC_H

/* NOLINTBEGIN: this is C, and its names are warp-ctc's. */
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The same type as in CUDA's headers, which therefore need not be included. */
typedef struct CUstream_st* CUstream;

typedef enum {
  CTC_STATUS_SUCCESS = 0,
  /* Host or device memory ran out. */
  CTC_STATUS_MEMOPS_FAILED = 1,
  /* A null pointer, or a size, length, label or blank out of range. Nothing was written. */
  CTC_STATUS_INVALID_VALUE = 2,
  /* CTC_GPU without a usable GPU, or a failure that its driver reported. */
  CTC_STATUS_EXECUTION_FAILED = 3,
  CTC_STATUS_UNKNOWN_ERROR = 4
} ctcStatus_t;

typedef enum { CTC_CPU = 0, CTC_GPU = 1 } ctcComputeLocation;

/* Zero it before setting its fields. */
typedef struct ctcOptions {
  ctcComputeLocation loc;
  union {
    /* For CTC_CPU: the most threads to use, or 0 for every core. */
    unsigned int num_threads;
    /* For CTC_GPU. */
    CUstream stream;
  };
  /* In [0, alphabet_size). */
  int blank_label;
} ctcOptions;

/* The version of the interface, which is 2. */
int get_warpctc_version(void);

/* A static string. A call that fails also writes its reason to stderr. */
const char* ctcGetStatusString(ctcStatus_t status);

/* The CTC loss of each sequence, and its gradient unless `gradients` is null.
 *
 * In the memory that `options.loc` names:
 *   activations    logits, contiguous [max(input_lengths), minibatch, alphabet_size]
 *   gradients      the same shape; all of it is written, padding with 0
 *   workspace      as many bytes as get_workspace_size gives
 * Always in host memory:
 *   flat_labels    the labels of all sequences, one after another; none may be the blank
 *   label_lengths  [minibatch]
 *   input_lengths  [minibatch]
 *   costs          [minibatch]; for CTC_GPU the call waits for the stream in order to fill it
 *
 * A target that cannot fit has cost 0 and gradient 0. Any thread may call at any time. */
ctcStatus_t compute_ctc_loss(const float* activations, float* gradients, const int* flat_labels,
                             const int* label_lengths, const int* input_lengths, int alphabet_size,
                             int minibatch, float* costs, void* workspace, ctcOptions options);
ctcStatus_t compute_ctc_loss_double(const double* activations, double* gradients, const int* flat_labels,
                                    const int* label_lengths, const int* input_lengths, int alphabet_size,
                                    int minibatch, double* costs, void* workspace, ctcOptions options);

/* A small positive size, since sternway keeps scratch of its own between calls. */
ctcStatus_t get_workspace_size(const int* label_lengths, const int* input_lengths, int alphabet_size,
                               int minibatch, ctcOptions options, size_t* size_bytes);
ctcStatus_t get_workspace_size_double(const int* label_lengths, const int* input_lengths, int alphabet_size,
                                      int minibatch, ctcOptions options, size_t* size_bytes);

#ifdef __cplusplus
}
#endif
/* NOLINTEND */

#endif
