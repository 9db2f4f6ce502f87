# Reading the standard headers is half the cost of an unoptimised file. ccache cannot keep what is built this way,
# so it pays only in the extra builds that no other build shares objects with.
foreach(target sternway_core sternway_cpu sternway_table_cases sternway_unit sternway_fuzz_calls)
  if(TARGET ${target})
    target_precompile_headers(${target} PRIVATE
      <algorithm> <array> <atomic> <cmath> <functional> <memory> <mutex> <span> <sstream> <string> <vector>)
  endif()
endforeach()
if(TARGET sternway_unit)
  target_precompile_headers(sternway_unit PRIVATE <gtest/gtest.h>)
endif()
