#include "blas.h"

#include <cblas.h>
#include <sternway/device.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>

namespace digits {
namespace {

// Each part packs all of b again, so more parts cost more than they gain at these sizes.
constexpr std::int64_t kParts = 4;

struct Product {
  Matrix a;
  Matrix b;
  float* out;
};

CBLAS_TRANSPOSE transposition(const Matrix& m) { return m.is_transpose ? CblasTrans : CblasNoTrans; }

/// BLAS wants at least 1, even for an empty matrix.
std::int64_t stored_row_length(const Matrix& m) {
  return std::max<std::int64_t>(1, m.is_transpose ? m.rows : m.columns);
}

void multiply_part(void* closure, std::int64_t part) {
  const auto& [a, b, out] = *static_cast<const Product*>(closure);
  const std::int64_t first = a.rows * part / kParts;
  const std::int64_t rows = a.rows * (part + 1) / kParts - first;
  if (rows == 0 || b.columns == 0) return;
  cblas_sgemm(CblasRowMajor, transposition(a), transposition(b), rows, b.columns, a.columns, 1,
              a.data + first * (a.is_transpose ? 1 : a.columns), stored_row_length(a), b.data,
              stored_row_length(b), 0, out + first * b.columns, b.columns);
}

}  // namespace

void multiply(sternway::Executor& executor, const Matrix& a, const Matrix& b, float* product) {
  // OpenBLAS's own threads spin between calls, on the cores that sternway's kernels need.
  static std::once_flag once;
  std::call_once(once, openblas_set_num_threads, 1);
  Product closure{a, b, product};
  executor.run(kParts, multiply_part, &closure);
}

std::string blas_core_name() { return openblas_get_corename(); }

void restart_if_blas_misjudged_the_processor(char** argv) {
  constexpr const char* kVariable = "OPENBLAS_CORETYPE";
  if (std::getenv(kVariable) != nullptr || blas_core_name() != "Prescott") return;
  if (!sternway::instruction_set().starts_with("avx")) return;
  setenv(kVariable, "Haswell", 1);
  execv("/proc/self/exe", argv);  // if this fails, the slow kernels still work
}

}  // namespace digits
