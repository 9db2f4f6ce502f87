# Read by the library's build and by the tests that compile these files for the host.
set(STERNWAY_CUDA_SOURCES
  add.cu assign.cu backend.cpp cast.cu concat.cu ctc_arguments.cpp ctc_frames.cu ctc_loss.cu ctc_loss_grad.cu
  ctc_posteriors.cu ctc_recursion.cu ctc_settle.cu ctc_targets.cu frame.cu log_softmax.cu logsumexp.cu overlap_add.cu
  runtime.cpp softmax.cu softmax_grad.cu sum_rows.cu transpose.cu upload.cu)
list(TRANSFORM STERNWAY_CUDA_SOURCES PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
