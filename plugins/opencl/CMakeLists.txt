cmake_minimum_required(VERSION 3.22)
project(sternway_opencl LANGUAGES CXX)

find_package(OpenCL 1.2 REQUIRED)
find_package(Threads REQUIRED)
find_file(STERNWAY_PLUGIN_HEADER sternway/plugin.h HINTS ${PROJECT_SOURCE_DIR}/../../include REQUIRED)
option(STERNWAY_WERROR "Treat compiler warnings as errors" OFF)
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

# A folder that holds this header alone, so that nothing else of sternway can be included.
configure_file(${STERNWAY_PLUGIN_HEADER} generated/sternway/plugin.h COPYONLY)

# The kernels go into the library as text, a string per file.
file(GLOB kernel_files CONFIGURE_DEPENDS kernels/*.cl kernels/*.h)
set(entries "")
foreach(file IN LISTS kernel_files)
  cmake_path(GET file FILENAME name)
  file(READ ${file} text)
  string(APPEND entries "{\"${name}\", R\"source(#line 1 \"${name}\"\n${text})source\"},\n")
endforeach()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${kernel_files})
file(CONFIGURE OUTPUT generated/kernel_files.inc CONTENT "@entries@" @ONLY)

add_library(sternway_opencl MODULE
  src/arithmetic.cpp src/ctc.cpp src/device.cpp src/elementwise.cpp src/launch.cpp src/plugin.cpp src/programs.cpp
  src/softmax.cpp)
target_include_directories(sternway_opencl PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/generated)
target_compile_definitions(sternway_opencl PRIVATE CL_TARGET_OPENCL_VERSION=120)
target_compile_options(sternway_opencl PRIVATE -Wall -Wextra -Wshadow $<$<BOOL:${STERNWAY_WERROR}>:-Werror>)
target_link_libraries(sternway_opencl PRIVATE OpenCL::OpenCL Threads::Threads)
set_target_properties(sternway_opencl PROPERTIES
  CXX_STANDARD 20 CXX_STANDARD_REQUIRED ON CXX_EXTENSIONS OFF CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON EXPORT_COMPILE_COMMANDS ON)

if(PROJECT_IS_TOP_LEVEL)
  include(GNUInstallDirs)
  install(TARGETS sternway_opencl LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
