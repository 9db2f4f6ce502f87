# Instruments the build as STERNWAY_SANITIZE asks. Instrumented code takes minutes to optimise, so it is built
# with -O0 unless a target adds one of these lists, which are empty in an ordinary build:
#   STERNWAY_FUZZED_FLAGS     the library, whose branches guide libFuzzer
#   STERNWAY_LOOP_FLAGS       the vector loops
#   STERNWAY_REFERENCE_FLAGS  the tests' own arithmetic, which is not under test
if(NOT STERNWAY_SANITIZE)
  return()
elseif(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  message(FATAL_ERROR "STERNWAY_SANITIZE needs Clang")
elseif(STERNWAY_SANITIZE STREQUAL "address")
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_compile_options(-fsanitize-address-outline-instrumentation)
  # Comparisons are not traced: that is slow, and the addresses among them would make a seeded run vary.
  set(STERNWAY_FUZZED_FLAGS -fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp,stack-depth,indirect-calls)
  # Checks on each pointer would take a minute for one file, and AddressSanitizer sees every access anyway.
  set(STERNWAY_LOOP_FLAGS -O1 -fsanitize-trap=undefined
    -fno-sanitize=alignment,fuzzer-no-link,null,object-size,pointer-overflow,vptr)
  set(STERNWAY_REFERENCE_FLAGS -O1 -fno-sanitize=all)
elseif(STERNWAY_SANITIZE STREQUAL "thread")
  set(sanitizers -fsanitize=thread)
  # The unit tests define operator new, as does the sanitizer, whose own then counts.
  add_link_options(LINKER:--allow-multiple-definition)
else()
  message(FATAL_ERROR "STERNWAY_SANITIZE is ${STERNWAY_SANITIZE}, but it must be address, thread or empty")
endif()
# The plug-ins that are written in C get the same flags.
string(REPLACE clang++ clang CMAKE_C_COMPILER ${CMAKE_CXX_COMPILER})
add_compile_options(${sanitizers} -O0 -gline-tables-only)
add_link_options(${sanitizers})
