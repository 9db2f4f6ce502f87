#pragma once

// The launchers, one per kernel. They run with the context's device current.
#include "sternway/kernel.h"

namespace sternway::cuda {

void add(const KernelCall& call);
void assign(const KernelCall& call);
void cast(const KernelCall& call);
void concat(const KernelCall& call);
/// With or without the gradient.
void ctc_loss(const KernelCall& call);
void ctc_loss_grad(const KernelCall& call);
void frame(const KernelCall& call);
void log_softmax(const KernelCall& call);
void log_softmax_grad(const KernelCall& call);
void logsumexp(const KernelCall& call);
void logsumexp_grad(const KernelCall& call);
/// Also frame_grad.
void overlap_add(const KernelCall& call);
void softmax(const KernelCall& call);
void softmax_grad(const KernelCall& call);
/// Also concat_grad.
void split(const KernelCall& call);
void sum_rows(const KernelCall& call);

}  // namespace sternway::cuda
