add_library(sternway_cpu OBJECT
  backend.cpp instruction_set.cpp parallel.cpp
  ctc_exact.cpp ctc_loss.cpp ctc_sequence.cpp
  cast.cpp concat.cpp copy.cpp frame.cpp logsumexp_grad.cpp overlap_add.cpp slice_tiling.cpp softmax.cpp sums.cpp)
sternway_internal_target(sternway_cpu)
set_property(TARGET sternway_core APPEND PROPERTY STERNWAY_OBJECTS $<TARGET_OBJECTS:sternway_cpu>)

# Each of these is compiled once per instruction set; instruction_set.h says how a kernel finds its copy.
set(loop_sources
  loops/align.cpp loops/ctc.cpp loops/decode.cpp loops/logsumexp_grad.cpp
  loops/cast.cpp loops/copy.cpp loops/slice_columns.cpp loops/slice_rows.cpp loops/sums.cpp)

function(sternway_instruction_set name vector_bytes)
  set(target sternway_loops_${name})
  add_library(${target} OBJECT ${loop_sources})
  sternway_internal_target(${target})
  target_compile_definitions(${target} PRIVATE STERNWAY_ISA=${name} STERNWAY_VECTOR_BYTES=${vector_bytes})
  # Only an explicit fma is fused, so a value does not depend on which unrolled copy of a loop computed it.
  # A cast in place reads and writes one address as two types.
  target_compile_options(${target} PRIVATE
    -ffp-contract=off -fno-trapping-math -fno-math-errno -fno-strict-aliasing -Wno-psabi ${ARGN}
    ${STERNWAY_LOOP_FLAGS})
  set_property(TARGET sternway_core APPEND PROPERTY STERNWAY_OBJECTS $<TARGET_OBJECTS:${target}>)

  if(STERNWAY_TESTS AND NOT name STREQUAL avx2x2)
    add_executable(sternway_math_${name} ${PROJECT_SOURCE_DIR}/tests/cpu_math_test.cpp)
    sternway_internal_target(sternway_math_${name})
    target_compile_definitions(sternway_math_${name} PRIVATE $<TARGET_PROPERTY:${target},COMPILE_DEFINITIONS>)
    target_compile_options(sternway_math_${name} PRIVATE -ffp-contract=off ${ARGN} ${STERNWAY_LOOP_FLAGS})
    add_test(NAME math.${name} COMMAND sternway_math_${name})
    set_tests_properties(math.${name} PROPERTIES SKIP_RETURN_CODE 77)
  endif()
endfunction()

# Asks the compiler, since CMAKE_SYSTEM_PROCESSOR can describe the build machine instead.
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" STERNWAY_X86_64)
if(STERNWAY_X86_64)
  set(avx2_flags -mavx2 -mfma -mf16c)
  sternway_instruction_set(baseline 16)
  sternway_instruction_set(avx2 32 ${avx2_flags})
  sternway_instruction_set(avx512 64 ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  if(STERNWAY_TESTS)
    # The 16-lane text, for testing on machines that stop at AVX2.
    sternway_instruction_set(avx2x2 64 ${avx2_flags} -O1)
    target_compile_definitions(sternway_cpu PRIVATE STERNWAY_WITH_AVX2X2)
    target_compile_definitions(sternway_core PRIVATE STERNWAY_WITH_AVX2X2) # for src/decode
  endif()
else()
  check_cxx_symbol_exists(__aarch64__ "" STERNWAY_AARCH64)
  if(STERNWAY_AARCH64)
    sternway_instruction_set(neon 16)
  else()
    sternway_instruction_set(baseline 16)
  endif()
endif()
