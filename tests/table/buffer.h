#pragma once

// Tensors under test, laid out in memory whose every other byte is poisoned and watched.
#include <array>
#include <optional>
#include <vector>

#include "array.h"
#include "sternway/tensor.h"

namespace sternway::table {

enum class Strides : std::uint8_t {
  contiguous,
  /// Cut from a tensor that is longer on every axis.
  sliced,
  /// Every second element.
  stepped,
  transposed,
  negative,
  /// Contiguous rows, the last one first.
  rows_reversed,
  broadcast_first,
  broadcast_last,
  /// For a result: no `out` is given.
  allocated,
  /// For a result: `out` is the first or the second input.
  on_first_input,
  on_second_input,
};

/// The end of a CPU tensor that touches a page which cannot be read, so that even an unused read past it
/// faults.
enum class GuardPage : std::uint8_t { none, before, after };

struct Placement {
  Strides strides = Strides::contiguous;
  /// Elements past a 64-byte boundary, unless a guard page decides the address.
  int shift = 0;
  GuardPage guard_page = GuardPage::none;
};

/// Placements for the first input, for the other inputs and for the results of one call.
struct Arrangement {
  const char* name;
  Placement first{};
  Placement others{};
  Placement out{};
};

/// The first `kContiguousArrangements` have contiguous operands, which is where the fast paths are.
inline constexpr int kContiguousArrangements = 5;
inline constexpr auto kArrangements = [] {
  using enum Strides;
  return std::to_array<Arrangement>({
      {"aligned"},
      {"allocated", {}, {}, {allocated}},
      {"misaligned", {contiguous, 1}, {contiguous, 1}, {contiguous, 1}},
      {"out_of_phase", {contiguous, 1}, {contiguous, 2}, {contiguous, 3}},
      {"out_misaligned", {}, {}, {contiguous, 1}},
      {"in_misaligned", {contiguous, 3}, {}, {}},
      {"others_misaligned", {}, {contiguous, 1}, {}},
      {"sliced", {sliced}, {sliced, 1}, {sliced, 2}},
      {"out_sliced", {}, {}, {sliced}},
      {"stepped", {stepped}, {stepped, 1}, {stepped}},
      {"transposed", {transposed}, {transposed}, {transposed}},
      {"in_transposed", {transposed, 1}, {}, {allocated}},
      {"out_transposed", {}, {sliced}, {transposed}},
      {"negative", {negative}, {negative, 1}, {negative}},
      {"mixed", {rows_reversed}, {transposed}, {rows_reversed, 1}},
      {"broadcast_rows", {broadcast_first}, {broadcast_last}, {}},
      {"broadcast_columns", {broadcast_last}, {broadcast_first}, {sliced}},
  });
}();

/// `array` as a tensor with these strides would hold it: the same unless they broadcast.
Array as_stored(Array array, Strides strides);

/// Reads a tensor from any device without running a kernel, if it is contiguous.
Array download(const Tensor& tensor);

/// A contiguous tensor on `device`.
Tensor upload(const Array& array, Device device);

/// Another view of the memory of `tensor`, starting `start` elements from its first.
Tensor view_of(const Tensor& tensor, const Dims& shape, const Dims& strides, int64_t start = 0);

class GuardedBuffer {
 public:
  /// An input. Its guards read as NaN or -1, so that a stray read spoils the result.
  GuardedBuffer(const Array& contents, Placement placement, Device device);
  /// A result. Its poison is finite and not that of an input, so that an unwritten element never passes for
  /// an expected NaN, and a guard copied from an input shows.
  GuardedBuffer(const Dims& shape, DType dtype, Placement placement, Device device);

  const Tensor& tensor() const { return tensor_; }

  struct Contents {
    Array elements;
    /// The first changed guard or gap, in elements from the tensor's first.
    std::optional<int64_t> stray_write;
  };
  /// From then on, these elements count as the original ones.
  Contents read();

  /// Whether every byte is as it was made.
  bool untouched() const;

 private:
  GuardedBuffer(const Dims& shape, DType dtype, Placement placement, Device device, const Array* contents);

  std::vector<std::uint8_t> original_;
  Tensor memory_;
  Tensor tensor_;
};

}  // namespace sternway::table
