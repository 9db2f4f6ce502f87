#pragma once

#include <cstdint>
#include <initializer_list>
#include <utility>
#include <vector>

#include "sternway/options.h"
#include "sternway/values.h"

// What holds for every operator:
// - Inputs may have any strides, and may be 0-D or empty unless the operator says otherwise. Axes may count
//   from the end. Half types are computed in float32 and rounded once. A NaN in the input is never hidden.
// - A defined `out` receives the result and is returned. It needs the result's shape, dtype and device, and
//   may overlap the inputs, which are then read as if they had been copied first.
// - Bad arguments throw before anything is written.
// - The same input gives the same bits on every run and at any thread count.
// - The `_grad` functions are for hosts with a tape of their own. The gradient of a complex value is, as in
//   PyTorch, that of its real part plus i times that of its imaginary part.

namespace sternway {

/// -inf gives exactly 0. A slice with +inf or NaN is all NaN, and so is one of -inf unless `safe`.
/// A ragged `x` keeps its splits; `axis` must not be its axis 0.
Tensor softmax(const Tensor& x, const SoftmaxOptions& options = {}, const Tensor& out = {});
/// y * (y_grad - sum(y_grad * y)), where y is the result of `softmax`.
Tensor softmax_grad(const Tensor& y, const Tensor& y_grad, int axis = -1, const Tensor& out = {});

Tensor log_softmax(const Tensor& x, int axis = -1, const Tensor& out = {});
/// y_grad - exp(y) * sum(y_grad), where y is the result of `log_softmax`.
Tensor log_softmax_grad(const Tensor& y, const Tensor& y_grad, int axis = -1, const Tensor& out = {});

/// An empty slice or one of -inf gives -inf, and one with +inf gives +inf. A ragged `x` keeps its splits; its
/// axis 0 can be reduced only along with all the others, which gives a dense result. int32 and int64 give
/// float32. A complex `x` gives the principal logarithm; the edges are those of its real parts, with phase 0.
Tensor logsumexp(const Tensor& x, const LogsumexpOptions& options = {}, const Tensor& out = {});
/// y_grad * conj(softmax(x)) over the reduced axes: 0 for a slice of -inf, NaN for one with +inf. `y` must be
/// the result of `logsumexp` for this `x`; a kernel uses it only where its rounding cannot show.
Tensor logsumexp_grad(const Tensor& x, const Tensor& y, const Tensor& y_grad,
                      const LogsumexpOptions& options = {}, const Tensor& out = {});

/// Cuts [..., N] into [..., frame_length, frames], or on any other axis than -1 cuts [..., N, ...] into
/// [..., frames, frame_length, ...], where frames = 1 + (N + pad - frame_length) / hop_length. Any dtype.
Tensor frame(const Tensor& x, std::int64_t frame_length, std::int64_t hop_length,
             const FrameOptions& options = {}, const Tensor& out = {});
/// Each sample gets the sum of its copies, in rising frame order. Only the shape of `x` is used.
Tensor frame_grad(const Tensor& x, const Tensor& y_grad, std::int64_t frame_length, std::int64_t hop_length,
                  const FrameOptions& options = {}, const Tensor& out = {});
/// Sums frames, laid out as `frame` gives them, into a signal of (frames - 1) * hop_length + frame_length
/// samples. Any dtype but bool; integers wrap.
Tensor overlap_add(const Tensor& x, std::int64_t hop_length, const OverlapAddOptions& options = {},
                   const Tensor& out = {});

/// Inputs agree in dtype, layout and every extent but `axis`. On axis 0 ragged inputs join their splits; on
/// any other axis they must have the same splits. Row-sparse inputs are joined as the dense tensors they
/// stand for, and on any axis but 0 must have the same rows.
Tensor concat(const TensorArray& xs, int axis = 0, const Tensor& out = {});
/// `axis` holds one int32 or int64.
Tensor concat(const TensorArray& xs, const Tensor& axis, const Tensor& out = {});
/// One gradient per input, of which only shapes and layouts are used. Where `needed` is false the gradient is
/// undefined and costs nothing; no flags means all.
TensorArray concat_grad(const TensorArray& xs, const Tensor& y_grad, int axis = 0,
                        const std::vector<bool>& needed = {});

/// Copies `x` into `count` equal pieces. A ragged or row-sparse `x` can be split on any axis but 0.
/// `out` is empty, or holds a tensor or an undefined one for each piece.
TensorArray split(const Tensor& x, std::int64_t count, int axis = 0, TensorArray out = {});
/// Pieces of the given extents, of which one may be -1 for the rest.
TensorArray split(const Tensor& x, const std::vector<std::int64_t>& sections, int axis = 0,
                  TensorArray out = {});

/// Keeps a braced list of one extent from meaning a count.
inline TensorArray split(const Tensor& x, std::initializer_list<std::int64_t> sections, int axis = 0,
                         TensorArray out = {}) {
  return split(x, std::vector<std::int64_t>(sections), axis, std::move(out));
}

/// Rounds once, to nearest even. Floating to integer truncates and saturates, and NaN gives 0; integer to
/// integer wraps; to bool is `!= 0`; complex to real keeps the real part. float8_e4m3fn has no infinity,
/// and saturates at 448. Keeps the layout.
Tensor cast(const Tensor& x, DType dtype, const Tensor& out = {});

/// A deep copy that keeps the layout. An undefined `x` gives an undefined result and leaves `out` alone.
Tensor assign(const Tensor& x, const Tensor& out = {});
/// `out` is empty or as long as `xs`.
TensorArray assign(const TensorArray& xs, const TensorArray& out = {});

/// Minus the log-probability of each target, [B], or 0-D when reduced; float32 for half-precision scores.
///
/// `logits` is [T, B, V], or [B, T, V] with `batch_first`, or ragged [sum T, V]. `targets` is padded [B, L],
/// concatenated [sum L] or ragged. Targets and lengths are int32 or int64, on the CPU or on the device of
/// `logits`. Undefined lengths mean full length; ragged inputs take none. Padding is never read.
///
/// A target that cannot fit has loss +inf and gradient 0. NaN or +inf in a frame makes that sequence's loss
/// and gradient NaN. A label outside [0, V) or equal to the blank, or a length out of range, throws
/// ValueError; when it lives on an accelerator, where that would need a wait, the sequence's loss is NaN
/// instead.
Tensor ctc_loss(const Tensor& logits, const Tensor& targets, const Tensor& input_lengths = {},
                const Tensor& target_lengths = {}, const CtcOptions& options = {}, const Tensor& out = {});

struct LossAndGrad {
  Tensor loss;
  /// Like the logits in shape, dtype and layout; 0 in padding.
  Tensor grad;
};

/// `ctc_loss` and the gradient of its sum, in one pass. A `loss_grad`, with the loss's dtype and either its
/// shape or none, weights that sum; it is applied before a half-precision gradient is rounded, as loss
/// scaling needs.
LossAndGrad ctc_loss_and_grad(const Tensor& logits, const Tensor& targets, const Tensor& input_lengths = {},
                              const Tensor& target_lengths = {}, const CtcOptions& options = {},
                              const LossAndGrad& out = {}, const Tensor& loss_grad = {});

/// Scales each sequence of a gradient from `ctc_loss_and_grad` by `loss_grad` (0-D or [B], in the loss's
/// dtype), and with `norm_by_times` by 1 / its length. Frames past a length become 0.
Tensor ctc_loss_grad(const Tensor& saved_grad, const Tensor& loss_grad, const Tensor& input_lengths = {},
                     const CtcGradOptions& options = {}, const Tensor& out = {});

/// How fast a loss and its gradient change as the logits move along a vector.
struct SlopeAndProduct {
  /// Like the loss: the inner product of the vector and the gradient without `loss_grad`.
  Tensor slope;
  /// Like the gradient: the Hessian times the vector.
  Tensor product;
};

/// The derivative of `ctc_loss_and_grad` along `vector`, which is like `logits` and finite outside padding.
/// Both results are 0 for a sequence with no path, and NaN for one whose loss is.
SlopeAndProduct ctc_loss_hvp(const Tensor& logits, const Tensor& vector, const Tensor& targets,
                             const Tensor& input_lengths = {}, const Tensor& target_lengths = {},
                             const CtcOptions& options = {}, const SlopeAndProduct& out = {},
                             const Tensor& loss_grad = {});

/// The RNN-T loss of each target. `logits` is [B, T, U+1, V], or ragged with the T * (U+1) rows of each
/// sequence packed. Targets, lengths and the loss are as for `ctc_loss`. Padding is never read. A sequence
/// with no path has loss +inf and gradient 0; one with NaN, +inf or a row of -inf among its logits has NaN
/// for both.
Tensor rnnt_loss(const Tensor& logits, const Tensor& targets, const Tensor& input_lengths = {},
                 const Tensor& target_lengths = {}, const TransducerOptions& options = {},
                 const Tensor& out = {});

/// `rnnt_loss` and its gradient, as `ctc_loss_and_grad`. `out.grad` may be `logits`, and then takes no more
/// memory.
LossAndGrad rnnt_loss_and_grad(const Tensor& logits, const Tensor& targets, const Tensor& input_lengths = {},
                               const Tensor& target_lengths = {}, const TransducerOptions& options = {},
                               const LossAndGrad& out = {}, const Tensor& loss_grad = {});

/// The loss of a token-and-duration transducer. It is `rnnt_loss` but for the rows, which hold V token logits
/// and then one for each of `options.durations`.
Tensor tdt_loss(const Tensor& logits, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, const TransducerOptions& options, const Tensor& out = {});

LossAndGrad tdt_loss_and_grad(const Tensor& logits, const Tensor& targets, const Tensor& input_lengths,
                              const Tensor& target_lengths, const TransducerOptions& options,
                              const LossAndGrad& out = {}, const Tensor& loss_grad = {});

}  // namespace sternway
