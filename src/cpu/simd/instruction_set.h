#pragma once

// A file in loops/ is compiled once per instruction set. Each copy fills a table of function pointers and
// publishes it by specialising `compiled_loops`; a kernel gets the right copy from `loops<Table>()`.
#include <cstdint>

namespace sternway::cpu {

/// `avx2x2` is the 16-lane text on pairs of AVX2 registers, which is built only along with the tests.
enum class InstructionSet : std::uint8_t { baseline, avx2, avx2x2, avx512, neon };

template <class Table, InstructionSet Set>
const Table& compiled_loops();

/// The copy for STERNWAY_ISA, or else the best that this CPU runs. Throws ValueError if that setting cannot
/// be used. instruction_set.cpp lists the tables.
template <class Table>
const Table& chosen_loops();

template <class Table>
const Table& loops() {
  static const Table& table = chosen_loops<Table>();
  return table;
}

}  // namespace sternway::cpu
