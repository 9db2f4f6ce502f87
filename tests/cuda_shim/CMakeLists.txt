# The common table on the CUDA sources, compiled for the host. It is never installed.
if(STERNWAY_REQUIRE_ALL_TESTS)
  find_package(Boost CONFIG REQUIRED COMPONENTS context)
else()
  find_package(Boost CONFIG QUIET COMPONENTS context)
endif()
if(NOT TARGET Boost::context)
  message(STATUS "sternway: no Boost.Context, so the CUDA kernels are not tested on the host")
  return()
endif()

file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/cuda/*.cpp ${PROJECT_SOURCE_DIR}/src/cuda/*.cu)
set_source_files_properties(${cuda_sources} PROPERTIES LANGUAGE CXX)
get_target_property(core_objects sternway_core STERNWAY_OBJECTS)
add_library(sternway_shim_driver SHARED driver.cpp)
set_target_properties(sternway_shim_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_include_directories(sternway_shim_driver PUBLIC include)

add_library(sternway_shim STATIC device.cpp scheduler.cpp ${cuda_sources} ${core_objects}
  ${PROJECT_SOURCE_DIR}/src/builtins.cpp)
target_include_directories(sternway_shim PUBLIC include)
sternway_internal_target(sternway_shim)
target_compile_definitions(sternway_shim PRIVATE STERNWAY_WITH_CUDA)
# A GPU faults on a misaligned access, so the host must too.
target_compile_options(sternway_shim PRIVATE
  -O1 -fno-strict-aliasing -fsanitize=alignment -fsanitize-undefined-trap-on-error -Wno-unknown-pragmas)
target_link_libraries(sternway_shim PUBLIC sternway_shim_driver Boost::context Threads::Threads ${CMAKE_DL_LIBS})

add_executable(sternway_shim_table $<TARGET_OBJECTS:sternway_table_cases>)
add_executable(sternway_shim_runtime runtime_test.cpp)
sternway_internal_target(sternway_shim_runtime)
target_link_libraries(sternway_shim_table PRIVATE sternway_shim)
target_link_libraries(sternway_shim_runtime PRIVATE sternway_shim)
add_test(NAME cuda_shim.runtime COMMAND sternway_shim_runtime)
add_test(NAME cuda_shim.without_pools COMMAND sternway_shim_table --device cuda:1 --size small --filter ctc/options)

foreach(order forward reverse 20260101)
  add_test(NAME cuda_shim.${order} COMMAND sternway_shim_table --device cuda:0 --size small)
  set_tests_properties(cuda_shim.${order} PROPERTIES ENVIRONMENT STERNWAY_SHIM_ORDER=${order})
endforeach()

# CTC in segments. A limit of 0 cuts even the table's small lattices.
add_executable(sternway_shim_ctc_segments ctc_segments_test.cpp)
sternway_internal_target(sternway_shim_ctc_segments)
target_link_libraries(sternway_shim_ctc_segments PRIVATE sternway_shim)
add_test(NAME cuda_shim.segments.scratch COMMAND sternway_shim_ctc_segments scratch)
add_test(NAME cuda_shim.segments.results COMMAND sternway_shim_ctc_segments results)
set_tests_properties(cuda_shim.segments.results PROPERTIES
  ENVIRONMENT "STERNWAY_CUDA_LATTICE_MB=1;STERNWAY_SHIM_ORDER=reverse")
add_test(NAME cuda_shim.segments.table COMMAND sternway_shim_table --device cuda:0 --size small --filter ctc/)
add_test(NAME cuda_shim.segments.strips
         COMMAND sternway_shim_table --device cuda:0 --filter _B1_V7_L1023 --filter _B1_V7_L1024)
set_tests_properties(cuda_shim.segments.table cuda_shim.segments.strips PROPERTIES
  ENVIRONMENT "STERNWAY_CUDA_LATTICE_MB=0;STERNWAY_SHIM_ORDER=20260101")

# These pass only if the table fails once a kernel has lost its barrier.
function(expect_caught file cases)
  add_test(NAME cuda_shim.catches_missing_barrier.${file}
           COMMAND sternway_shim_table --device cuda:0 --size small --filter ${cases})
  set_tests_properties(cuda_shim.catches_missing_barrier.${file} PROPERTIES
    ENVIRONMENT STERNWAY_SHIM_DROP_BARRIERS=cuda/${file} PASS_REGULAR_EXPRESSION "passed, [1-9][0-9]* failed")
endfunction()
expect_caught(ctc/recursion.cu ctc/labels/)
expect_caught(transducer/sweeps.cu transducer/positions/)
expect_caught(copy/transpose.cu frame)
expect_caught(device/reduce.cuh logsumexp)
