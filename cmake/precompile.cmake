# Reading the standard headers is half the cost of an unoptimised file. ccache cannot keep what is built this way,
# so it pays only in the extra builds that no other build shares objects with.
# The same goes for optimising the checks and the tape, which hold no arithmetic.
if(NOT STERNWAY_SANITIZE)
  target_compile_options(sternway_core PRIVATE -O0)
endif()
foreach(target sternway_core sternway_cpu sternway_table_cases sternway_unit sternway_fuzz_calls)
  if(TARGET ${target})
    target_precompile_headers(${target} PRIVATE
      <algorithm> <array> <atomic> <cmath> <functional> <memory> <mutex> <span> <sstream> <string> <vector>)
  endif()
endforeach()
if(TARGET sternway_unit)
  target_precompile_headers(sternway_unit PRIVATE <gtest/gtest.h>)
endif()
