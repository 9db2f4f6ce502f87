# Plug-ins for the tests of the loader, in tests/unit and tests/python.
enable_language(C)
if(NOT STERNWAY_EXAMPLES)
  add_subdirectory(${PROJECT_SOURCE_DIR}/examples/plugin ${PROJECT_BINARY_DIR}/examples/plugin)
endif()

add_library(sternway_probe_plugin MODULE probe.cpp ${PROJECT_SOURCE_DIR}/examples/plugin/example_plugin.c)
sternway_warnings(sternway_probe_plugin)
target_include_directories(sternway_probe_plugin PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(sternway_probe_plugin PRIVATE
  $<$<COMPILE_LANGUAGE:C>:sternway_plugin_entry=example_plugin_entry>)
target_compile_options(sternway_probe_plugin PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O1>)

add_library(sternway_not_a_plugin MODULE not_a_plugin.c)

# The patterns keep a run from passing with the composed operators missing.
function(add_plugin_table name plugin variant row)
  add_test(NAME table.${name} COMMAND sternway_table --size small --plugin $<TARGET_FILE:${plugin}>)
  set_tests_properties(table.${name} PROPERTIES ENVIRONMENT PROBE_VARIANT=${variant} FAIL_REGULAR_EXPRESSION Sanitizer
    PASS_REGULAR_EXPRESSION "\nsoftmax[ -]+${row} .*\nlogsumexp_grad[ -]+${row} .*\nassign[ a-z]* composed +composed +composed +composed\n.* passed, 0 failed")
endfunction()
add_plugin_table(example_plugin sternway_example_plugin "" "missing +missing composed composed")
add_plugin_table(composed_halves sternway_probe_plugin halves "composed composed composed composed")

# The matrix must name the one kernel that is wrong, and a missing one must fail a complete run.
add_test(NAME table.catches_wrong_plugin_kernel
         COMMAND sternway_table --size small --filter softmax/float32 --plugin $<TARGET_FILE:sternway_probe_plugin>)
set_tests_properties(table.catches_wrong_plugin_kernel PROPERTIES ENVIRONMENT PROBE_VARIANT=fused
  PASS_REGULAR_EXPRESSION "\nsoftmax[^\n]* FAILED untested .*\nsoftmax_grad[^\n]* composed untested ")
add_test(NAME table.catches_incomplete_plugin
         COMMAND sternway_table --size small --filter frame --complete --plugin $<TARGET_FILE:sternway_example_plugin>)
set_tests_properties(table.catches_incomplete_plugin PROPERTIES PASS_REGULAR_EXPRESSION "passed, [1-9][0-9]* failed")
