option(STERNWAY_REQUIRE_ALL_TESTS "Fail if a library that some tests need is missing" OFF)

add_subdirectory(table)
if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/cuda_shim/CMakeLists.txt)
  add_subdirectory(cuda_shim)
endif()
