# A file in a family's loops/ is compiled once per instruction set; simd/instruction_set.h says how a kernel finds
# its copy.
file(GLOB loop_sources CONFIGURE_DEPENDS */loops/*.cpp)
# Everything that calls those loops, and so must know which copies exist.
file(GLOB kernel_sources CONFIGURE_DEPENDS *.cpp */*.cpp ../search/*.cpp ../search/*/*.cpp)
add_library(sternway_cpu OBJECT ${kernel_sources})
sternway_internal_target(sternway_cpu)
# Clang 14 cannot compile the searches' coroutines with that check.
if(STERNWAY_SANITIZE STREQUAL "address")
  target_compile_options(sternway_cpu PRIVATE -fno-sanitize=function)
endif()
set_property(TARGET sternway_core APPEND PROPERTY STERNWAY_OBJECTS $<TARGET_OBJECTS:sternway_cpu>)

function(sternway_instruction_set name vector_bytes)
  set(target sternway_loops_${name})
  string(TOUPPER STERNWAY_WITH_${name} is_built)
  target_compile_definitions(sternway_cpu PRIVATE ${is_built})
  add_library(${target} OBJECT ${loop_sources})
  sternway_internal_target(${target})
  target_compile_definitions(${target} PRIVATE STERNWAY_ISA=${name} STERNWAY_VECTOR_BYTES=${vector_bytes})
  # Only an explicit fma is fused, so a value does not depend on which unrolled copy of a loop computed it.
  # A cast in place reads and writes one address as two types.
  target_compile_options(${target} PRIVATE
    -ffp-contract=off -fno-trapping-math -fno-math-errno -fno-strict-aliasing -Wno-psabi ${ARGN}
    ${STERNWAY_LOOP_FLAGS})
  set_property(TARGET sternway_core APPEND PROPERTY STERNWAY_OBJECTS $<TARGET_OBJECTS:${target}>)

  if(STERNWAY_TESTS)
    add_executable(sternway_math_${name} ${PROJECT_SOURCE_DIR}/tests/cpu_math_test.cpp)
    sternway_internal_target(sternway_math_${name})
    target_compile_definitions(sternway_math_${name} PRIVATE $<TARGET_PROPERTY:${target},COMPILE_DEFINITIONS>)
    target_compile_options(sternway_math_${name} PRIVATE -ffp-contract=off -Wno-psabi ${ARGN} ${STERNWAY_LOOP_FLAGS})
    add_test(NAME math.${name} COMMAND sternway_math_${name})
    set_tests_properties(math.${name} PROPERTIES SKIP_RETURN_CODE 77)
  endif()
endfunction()

# Asks the compiler, since CMAKE_SYSTEM_PROCESSOR can describe the build machine instead.
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" STERNWAY_X86_64)
if(STERNWAY_X86_64)
  sternway_instruction_set(baseline 16)
  # ThreadSanitizer sees no access wider than 16 bytes.
  if(STERNWAY_SANITIZE STREQUAL "thread")
    return()
  endif()
  set(avx2_flags -mavx2 -mfma -mf16c)
  sternway_instruction_set(avx2 32 ${avx2_flags})
  # A sanitized build runs where it is made, so it needs only one form of the AVX-512 loops.
  if(STERNWAY_SANITIZE)
    include(CheckCXXSourceRuns)
    check_cxx_source_runs([[int main() { return !__builtin_cpu_supports("avx512vl"); }]] STERNWAY_RUNS_AVX512)
  endif()
  if(NOT STERNWAY_SANITIZE OR STERNWAY_RUNS_AVX512)
    sternway_instruction_set(avx512 64 ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  endif()
  # The same code, for testing on machines that stop at AVX2.
  if(STERNWAY_TESTS AND NOT STERNWAY_RUNS_AVX512)
    # Without the last flag, GCC 12 loses stack each time that a loop passes a 64-byte vector by value.
    sternway_instruction_set(avx512_shim 64 ${avx2_flags} -O1 -I${PROJECT_SOURCE_DIR}/tests/avx512_shim
      $<$<CXX_COMPILER_ID:GNU>:-maccumulate-outgoing-args>)
  endif()
else()
  check_cxx_symbol_exists(__aarch64__ "" STERNWAY_AARCH64)
  if(STERNWAY_AARCH64)
    sternway_instruction_set(neon 16)
  else()
    sternway_instruction_set(baseline 16)
  endif()
endif()
