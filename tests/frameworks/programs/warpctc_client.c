/* Prints the cost of one label over two frames of two equal classes, through the C header. */
#include <ctc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(void) {
  const float logits[4] = {0};
  const int label = 1, labels = 1, frames = 2;
  float cost = 0;
  size_t bytes = 0;
  ctcOptions options;
  memset(&options, 0, sizeof options);
  options.loc = CTC_CPU;
  options.num_threads = 1;

  ctcStatus_t status = get_workspace_size(&labels, &frames, 2, 1, options, &bytes);
  void* workspace = malloc(bytes);
  if (status == CTC_STATUS_SUCCESS) {
    status = compute_ctc_loss(logits, NULL, &label, &labels, &frames, 2, 1, &cost, workspace, options);
  }
  free(workspace);
  printf("%d %.5f %s\n", get_warpctc_version(), cost, ctcGetStatusString(status));
  return 0;
}
