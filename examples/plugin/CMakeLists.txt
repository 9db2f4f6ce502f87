# Builds inside sternway's tree, or on its own with the folder that holds sternway/plugin.h:
#   cmake -S examples/plugin -B build-plugin -DSTERNWAY_INCLUDE_DIR=PREFIX/include
cmake_minimum_required(VERSION 3.22)
project(sternway_example_plugin LANGUAGES C)

find_path(STERNWAY_INCLUDE_DIR sternway/plugin.h HINTS ${CMAKE_CURRENT_SOURCE_DIR}/../../include
  REQUIRED NO_CMAKE_FIND_ROOT_PATH)

add_library(sternway_example_plugin MODULE example_plugin.c)
target_include_directories(sternway_example_plugin PRIVATE ${STERNWAY_INCLUDE_DIR})
target_link_libraries(sternway_example_plugin PRIVATE m)
set_target_properties(sternway_example_plugin PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF C_VISIBILITY_PRESET hidden)
# The interface sets the parameters, and few functions need them all.
target_compile_options(sternway_example_plugin PRIVATE
  -Wall -Wextra -Wshadow -Wpedantic -Wno-unused-parameter $<$<BOOL:${STERNWAY_WERROR}>:-Werror>)
