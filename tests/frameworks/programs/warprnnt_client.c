/* Prints the cost of one label over two frames of log-weights 0, and the gradient of the label's first arc,
 * through the C header. */
#include <rnnt.h>
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  const float scores[8] = {0};
  const int label = 1, labels = 1, frames = 2;
  const rnntOptions options = {
      .loc = RNNT_CPU, .num_threads = 1, .maxT = 2, .maxU = 2, .batch_first = true, .fastemit_lambda = 0.25f};
  float cost = 0, gradients[8] = {0};
  size_t bytes = 0;

  rnntStatus_t status = get_rnnt_workspace_size(options.maxT, options.maxU, 1, false, &bytes, sizeof cost);
  void* workspace = malloc(bytes);
  if (status == RNNT_STATUS_SUCCESS) {
    status = compute_rnnt_loss(scores, gradients, &label, &labels, &frames, 2, 1, &cost, workspace, options);
  }
  free(workspace);
  printf("%d %.5f %.5f %s\n", get_warprnnt_version(), cost, gradients[label], rnntGetStatusString(status));
  return 0;
}
