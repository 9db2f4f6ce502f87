#pragma once

// The launchers. sternway/plugin.h has their contracts.
#include "launch.h"

namespace sternway_opencl {

void copy(const Call& call);
void concat(const Call& call);
void split(const Call& call);
void frame(const Call& call);
void cast(const Call& call);
void overlap_add(const Call& call);
void sum_rows(const Call& call);

void add(const Call& call);
void subtract(const Call& call);
void multiply(const Call& call);
void exponential(const Call& call);
void reduce_sum(const Call& call);
void complex_logsumexp(const Call& call);
void complex_logsumexp_grad(const Call& call);

void softmax(const Call& call);
void softmax_grad(const Call& call);
void log_softmax(const Call& call);
void log_softmax_grad(const Call& call);
void logsumexp(const Call& call);
void logsumexp_grad(const Call& call);

/// Also ctc_loss_and_grad.
void ctc_loss(const Call& call);
void ctc_loss_grad(const Call& call);

}  // namespace sternway_opencl
