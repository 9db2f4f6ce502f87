add_compile_options(${STERNWAY_FUZZED_FLAGS})

# Everything but the CUDA kernels and the list of built-ins, so that the tests can link it with those kernels
# compiled for the host.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS
  base/*.cpp runtime/*.cpp plugin/*.cpp tensor/*.cpp autograd/*.cpp dispatch/*.cpp ops/*.cpp)
add_library(sternway_core OBJECT ${core_sources})
sternway_internal_target(sternway_core)
set_source_files_properties(base/names.cpp PROPERTIES COMPILE_DEFINITIONS STERNWAY_VERSION="${PROJECT_VERSION}")

# Back ends add their object libraries to this target's STERNWAY_OBJECTS property.
set_property(TARGET sternway_core PROPERTY STERNWAY_OBJECTS $<TARGET_OBJECTS:sternway_core>)
add_subdirectory(cpu)

add_library(sternway builtins.cpp)
add_library(sternway::sternway ALIAS sternway)
sternway_internal_target(sternway)
get_target_property(core_objects sternway_core STERNWAY_OBJECTS)
target_sources(sternway PRIVATE ${core_objects})
target_compile_features(sternway PUBLIC cxx_std_20)
target_include_directories(sternway PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(sternway PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(sternway PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

if(STERNWAY_WITH_CUDA)
  add_subdirectory(cuda)
endif()
