# Every build knows these files, so that clang-tidy reads them. Only the sanitized one links them.
add_library(sternway_fuzz_calls OBJECT EXCLUDE_FROM_ALL calls.cpp operands.cpp target.cpp)
sternway_warnings(sternway_fuzz_calls)
target_include_directories(sternway_fuzz_calls PRIVATE ../table ${PROJECT_SOURCE_DIR}/include)
target_compile_options(sternway_fuzz_calls PRIVATE ${STERNWAY_REFERENCE_FLAGS})
add_library(sternway_fuzz_readers OBJECT EXCLUDE_FROM_ALL models.cpp)
sternway_internal_target(sternway_fuzz_readers)
if(NOT STERNWAY_SANITIZE STREQUAL "address")
  return()
endif()

add_executable(sternway_fuzz "$<FILTER:$<TARGET_OBJECTS:sternway_table_cases>,INCLUDE,/(array|buffer)[.]cpp>")
target_link_libraries(sternway_fuzz PRIVATE sternway_fuzz_calls sternway)
target_link_options(sternway_fuzz PRIVATE -fsanitize=fuzzer)

set(seed 0)
foreach(isa baseline avx512_shim best)
  math(EXPR seed "${seed} + 1")
  add_test(NAME fuzz.${isa} COMMAND sternway_fuzz -seed=${seed} -runs=2000 -max_len=512 -len_control=0
           -verbosity=0 -print_funcs=0 -timeout=120)
  set_tests_properties(fuzz.${isa} PROPERTIES FAIL_REGULAR_EXPRESSION "never ran" SKIP_RETURN_CODE 77)
  if(NOT isa STREQUAL "best")
    set_tests_properties(fuzz.${isa} PROPERTIES ENVIRONMENT STERNWAY_ISA=${isa})
  endif()
endforeach()

add_executable(sternway_fuzz_models)
target_link_libraries(sternway_fuzz_models PRIVATE sternway_fuzz_readers sternway)
target_link_options(sternway_fuzz_models PRIVATE -fsanitize=fuzzer)
# Given as a folder, the samples would get new inputs written beside them.
file(GLOB sample_models CONFIGURE_DEPENDS models/*)
list(JOIN sample_models , sample_models)
add_test(NAME fuzz.models COMMAND sternway_fuzz_models -seed=1 -runs=10000 -seed_inputs=${sample_models}
         -verbosity=0 -print_funcs=0 -timeout=120)
