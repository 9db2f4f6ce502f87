// Matrix products by OpenBLAS, on sternway's threads.
#pragma once

#include <sternway/executor.h>

#include <cstdint>
#include <string>

namespace digits {

/// A row-major matrix with no gaps, or the transpose of one.
struct Matrix {
  const float* data;
  std::int64_t rows;
  std::int64_t columns;
  bool is_transpose = false;

  Matrix transposed() const { return {data, columns, rows, !is_transpose}; }
};

/// Writes a * b to `product`, row-major. The bits do not depend on the number of threads.
void multiply(sternway::Executor& executor, const Matrix& a, const Matrix& b, float* product);

/// The processor whose kernels OpenBLAS runs.
std::string blas_core_name();

/// An old OpenBLAS takes a processor that is newer than itself for a Pentium 4. It chooses while it is
/// being loaded, so the only cure is to start the program again with OPENBLAS_CORETYPE set.
void restart_if_blas_misjudged_the_processor(char** argv);

}  // namespace digits
