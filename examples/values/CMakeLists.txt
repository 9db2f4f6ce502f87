# Builds inside sternway's tree, or on its own against an installed sternway:
#   cmake -S examples/values -B build-values -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.22)
project(sternway_values LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(sternway 0.1 REQUIRED)
  enable_testing()
endif()

add_executable(values embedding.cpp main.cpp)
target_link_libraries(values PRIVATE sternway::sternway)
add_test(NAME example.values COMMAND values)
