add_executable(sternway_unit
  align_test.cpp errors_test.cpp memory_test.cpp property_test.cpp registry_test.cpp table_test.cpp tape_test.cpp
  overlap_test.cpp plugin_test.cpp threads_test.cpp decode_test.cpp language_model_test.cpp
  outside_operators.cpp support.cpp
  "$<FILTER:$<TARGET_OBJECTS:sternway_table_cases>,EXCLUDE,/main[.]cpp>")
sternway_internal_target(sternway_unit)
target_include_directories(sternway_unit PRIVATE ../table)
# Optimising the assertions would take longer than running them.
target_compile_options(sternway_unit PRIVATE -O0)
target_link_libraries(sternway_unit PRIVATE sternway GTest::gtest_main rapidcheck Threads::Threads ${CMAKE_DL_LIBS})
add_dependencies(sternway_unit sternway_example_plugin sternway_not_a_plugin sternway_probe_plugin)
set_property(SOURCE language_model_test.cpp PROPERTY COMPILE_DEFINITIONS
  STERNWAY_SAMPLE_MODELS="${PROJECT_SOURCE_DIR}/tests/fuzz/models")
set_property(SOURCE plugin_test.cpp PROPERTY COMPILE_DEFINITIONS
  STERNWAY_EXAMPLE_PLUGIN="$<TARGET_FILE:sternway_example_plugin>"
  STERNWAY_NOT_A_PLUGIN="$<TARGET_FILE:sternway_not_a_plugin>"
  STERNWAY_PROBE_PLUGIN="$<TARGET_FILE:sternway_probe_plugin>")

add_test(NAME unit COMMAND sternway_unit)
set_tests_properties(unit PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1 max_success=400" TIMEOUT 900)

# ThreadSanitizer cannot follow a child that starts threads.
if(STERNWAY_SANITIZE STREQUAL "thread")
  add_test(NAME races COMMAND sternway_unit --gtest_filter=*Thread*-*Forked*)
  set_tests_properties(races PROPERTIES TIMEOUT 900)
endif()
