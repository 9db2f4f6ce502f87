# The table on the OpenCL plug-in. tests/python/test_opencl.py uses the same library.
add_subdirectory(${PROJECT_SOURCE_DIR}/plugins/opencl ${PROJECT_BINARY_DIR}/plugins/opencl)
set(table $<TARGET_FILE:sternway_table> --plugin $<TARGET_FILE:sternway_opencl> --complete)

add_test(NAME opencl.table COMMAND ${table})
add_test(NAME opencl.table.gpu_geometry COMMAND ${table} --size small)
set_tests_properties(opencl.table.gpu_geometry PROPERTIES ENVIRONMENT STERNWAY_OPENCL_GEOMETRY=gpu)
set_tests_properties(opencl.table opencl.table.gpu_geometry PROPERTIES COST 90 LABELS slow)

add_executable(sternway_opencl_beyond_table beyond_table_test.cpp)
sternway_warnings(sternway_opencl_beyond_table)
target_link_libraries(sternway_opencl_beyond_table PRIVATE sternway)
add_test(NAME opencl.beyond_table COMMAND sternway_opencl_beyond_table $<TARGET_FILE:sternway_opencl>)
# By then its kernels are in the driver's cache.
set_tests_properties(opencl.beyond_table PROPERTIES DEPENDS opencl.table)

add_library(sternway_refusing_driver MODULE refusing_driver.cpp)
sternway_warnings(sternway_refusing_driver)

find_program(STERNWAY_OCLGRIND oclgrind)
if(STERNWAY_OCLGRIND OR STERNWAY_REQUIRE_ALL_TESTS)
  # Oclgrind counts as a GPU, always checks bounds, and only prints what it finds.
  # Its time goes by work-items, and a race needs only two. Groups of 32 also stand for a device with a low limit.
  set(oclgrind oclgrind --max-wgsize 32 --data-races --uniform-writes --check-api --max-errors 5)
  # The simulator is slow, so these few cases are chosen to reach every kernel. Short strips take CTC's
  # recursion through several on a short target.
  set(cases
    "softmax/float32[25,6]" "log_softmax/float32[17,2,8]" "logsumexp/float64[17,5,8]" "softmax/float32[3,601]"
    "logsumexp/float32[1,16383]" "frame/float32[3]/length8" "frame/float32[3,97]/length5/hop2/pad[0,7]"
    "assign/bfloat16[67,35]/out_transposed" "concat/float16[37,1]/axis-1/1_of[70,1,33]" "cast/bool_to_int8[1501]"
    "cast/float32_to_bfloat16/gradient" "values/add/float32[3,4,5]" "values/selected_rows/int8[40,8]" "ctc/options/float32/T21_B7_V11_L6/int32/aligned"
    "ctc/class_needed_twice_at_-1e+30/bfloat16" "ctc/frames/float64/T1_B3" "ctc/bad/label_is_huge"
    "ctc_loss_grad/float32/T7_B4_V16")
  list(TRANSFORM cases PREPEND "--filter;")
  add_test(NAME opencl.oclgrind COMMAND ${oclgrind} --build-options -DSTRIP=8 ${table} --size small ${cases})
  set_tests_properties(opencl.oclgrind PROPERTIES
    FAIL_REGULAR_EXPRESSION "Oclgrind;OCLGRIND;Kernel:" COST 90 LABELS slow)

  add_test(NAME opencl.oclgrind.sees_a_missing_barrier COMMAND
    ${oclgrind} --build-options -Dbarrier=sizeof ${table} --filter "softmax/float32[3,601]")
  set_tests_properties(opencl.oclgrind.sees_a_missing_barrier PROPERTIES
    PASS_REGULAR_EXPRESSION "data race.*Kernel:" LABELS slow)
endif()
