# These objects see only the public headers, so they can be linked with any build of the library.
add_library(sternway_table_cases OBJECT
  array.cpp buffer.cpp ctc_check.cpp ctc_reference.cpp reference.cpp trial.cpp main.cpp matrix.cpp
  assign_cases.cpp cast_cases.cpp concat_cases.cpp ctc_cases.cpp ctc_mask_cases.cpp frame_cases.cpp huge_cases.cpp
  complex_cases.cpp ctc_hard_score_cases.cpp second_derivative_cases.cpp
  softmax_cases.cpp transducer_cases.cpp transducer_check.cpp transducer_reference.cpp values_cases.cpp)
sternway_warnings(sternway_table_cases)
# Without the second flag, position-independent code cannot inline the accessors of elements.
target_compile_options(sternway_table_cases PRIVATE
  ${STERNWAY_REFERENCE_FLAGS} $<$<CXX_COMPILER_ID:GNU>:-fno-semantic-interposition>)
target_include_directories(sternway_table_cases PUBLIC ${PROJECT_SOURCE_DIR}/include)
# The lists of cases are slow to optimise and gain nothing from it. Clang wants one level for a precompiled header.
if(NOT STERNWAY_SANITIZE)
  set_source_files_properties(assign_cases.cpp concat_cases.cpp ctc_cases.cpp frame_cases.cpp huge_cases.cpp
    ctc_hard_score_cases.cpp second_derivative_cases.cpp transducer_cases.cpp values_cases.cpp main.cpp matrix.cpp
    PROPERTIES COMPILE_OPTIONS -Og)
  set_source_files_properties(cast_cases.cpp ctc_check.cpp ctc_mask_cases.cpp softmax_cases.cpp trial.cpp
    complex_cases.cpp transducer_check.cpp PROPERTIES COMPILE_OPTIONS -O1)
endif()

add_executable(sternway_table)
target_link_libraries(sternway_table PRIVATE sternway_table_cases sternway)

foreach(isa baseline avx2 avx512_shim avx512 neon)
  set(size medium)
  if(CMAKE_CROSSCOMPILING OR (STERNWAY_SANITIZE AND isa MATCHES "baseline|avx512_shim"))
    set(size small)
  endif()
  add_test(NAME table.${isa} COMMAND sternway_table --size ${size})
  set_tests_properties(table.${isa} PROPERTIES ENVIRONMENT STERNWAY_ISA=${isa} SKIP_RETURN_CODE 77)

  # The loops for results that outgrow the cache, on small ones.
  if(NOT isa MATCHES "^avx" OR STERNWAY_SANITIZE)
    set(size small)
  endif()
  add_test(NAME table.streamed.${isa} COMMAND sternway_table --size ${size}
    --filter softmax --filter concat --filter logsumexp --filter frame/ --filter ctc_loss_grad --filter /classes/ --filter wide_rows)
  set_tests_properties(table.streamed.${isa} PROPERTIES
    ENVIRONMENT "STERNWAY_ISA=${isa};STERNWAY_STREAM_MB=0" SKIP_RETURN_CODE 77)
endforeach()
add_test(NAME table.large COMMAND sternway_table --size large)
set_tests_properties(table.large PROPERTIES COST 100 LABELS slow)

# An old processor traps on any instruction that has leaked out of the AVX2 or AVX-512 loops.
find_program(STERNWAY_QEMU qemu-x86_64)
if(STERNWAY_X86_64 AND (STERNWAY_QEMU OR STERNWAY_REQUIRE_ALL_TESTS))
  add_test(NAME table.nehalem COMMAND qemu-x86_64 -cpu Nehalem $<TARGET_FILE:sternway_table> --size small)
  set_tests_properties(table.nehalem PROPERTIES LABELS slow)
endif()
