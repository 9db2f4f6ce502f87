#pragma once

// A file in a family's loops/ is compiled once per instruction set. Each copy fills a table of function
// pointers and publishes it by specialising `compiled_loops`; a kernel gets the right copy from
// `loops<Table>()`.
#include <cstdint>

namespace sternway::cpu {

/// `avx512_shim` is the code of `avx512` on the stand-ins in tests/avx512_shim. It is built only along with
/// the tests.
enum class InstructionSet : std::uint8_t { baseline, avx2, avx512_shim, avx512, neon };

/// The set that every processor of this architecture runs.
#if defined(__aarch64__)
inline constexpr InstructionSet kPortableSet = InstructionSet::neon;
#else
inline constexpr InstructionSet kPortableSet = InstructionSet::baseline;
#endif

/// STERNWAY_ISA, or else the best that this CPU runs. Throws ValueError if that setting cannot be used.
InstructionSet chosen_instruction_set();

template <class Table, InstructionSet Set>
const Table& compiled_loops();

template <class Table>
[[gnu::noinline]] const Table& loops_for([[maybe_unused]] InstructionSet set) {
#if defined(STERNWAY_WITH_AVX512)
  if (set == InstructionSet::avx512) return compiled_loops<Table, InstructionSet::avx512>();
#endif
#if defined(STERNWAY_WITH_AVX2)
  if (set == InstructionSet::avx2) return compiled_loops<Table, InstructionSet::avx2>();
#endif
#if defined(STERNWAY_WITH_AVX512_SHIM)
  if (set == InstructionSet::avx512_shim) return compiled_loops<Table, InstructionSet::avx512_shim>();
#endif
  return compiled_loops<Table, kPortableSet>();
}

template <class Table>
const Table& loops() {
  static const Table& table = loops_for<Table>(chosen_instruction_set());
  return table;
}

}  // namespace sternway::cpu
