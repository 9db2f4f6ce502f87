#include "cpu/simd/instruction_set.h"

#include <cstdlib>
#include <string>
#include <vector>

#include "base/check.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace sternway {
namespace cpu {
namespace {

struct Choice {
  InstructionSet set;
  std::string_view name;
};

constexpr Choice kPortable{kPortableSet, kPortableSet == InstructionSet::neon ? "neon" : "baseline"};

/// The sets that were built and that this CPU runs, best first.
std::vector<Choice> usable_sets() {
  std::vector<Choice> usable;
#if defined(STERNWAY_WITH_AVX2)
  // The builtins also check that the operating system saves the wide registers. Clang has none for F16C.
  __builtin_cpu_init();
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
  if (f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
#if defined(STERNWAY_WITH_AVX512)
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
      usable.push_back({InstructionSet::avx512, "avx512"});
    }
#endif
    usable.push_back({InstructionSet::avx2, "avx2"});
#if defined(STERNWAY_WITH_AVX512_SHIM)
    usable.push_back({InstructionSet::avx512_shim, "avx512_shim"});
#endif
  }
#endif
  usable.push_back(kPortable);
  return usable;
}

Choice choose() {
  const std::vector<Choice> usable = usable_sets();
  const char* const wanted = std::getenv("STERNWAY_ISA");
  if (wanted == nullptr || *wanted == '\0') return usable.front();
  std::string names;
  for (const Choice& candidate : usable) {
    if (candidate.name == wanted) return candidate;
    names += join(names.empty() ? "" : ", ", candidate.name);
  }
  fail("STERNWAY_ISA", "the value is '", wanted, "', but on this CPU it must be one of: ", names);
}

const Choice& choice() {
  static const Choice chosen = choose();
  return chosen;
}

}  // namespace

InstructionSet chosen_instruction_set() { return choice().set; }

}  // namespace cpu

std::string_view instruction_set() { return cpu::choice().name; }

}  // namespace sternway
