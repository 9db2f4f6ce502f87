add_library(sternway_warpctc SHARED ctc.cpp)
add_library(sternway::warpctc ALIAS sternway_warpctc)
sternway_internal_target(sternway_warpctc)
target_link_libraries(sternway_warpctc PRIVATE sternway)
set_target_properties(sternway_warpctc PROPERTIES OUTPUT_NAME warpctc EXPORT_NAME warpctc)

# Folders of their own, so that installing them never replaces the real warp-ctc.
set(header_dir ${CMAKE_INSTALL_INCLUDEDIR}/sternway/warpctc)
set(library_dir ${CMAKE_INSTALL_LIBDIR}/sternway)
target_include_directories(sternway_warpctc PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}> $<INSTALL_INTERFACE:${header_dir}>)

# Only the C functions are exported, so that nothing can mix with another copy of sternway in the process.
if(NOT APPLE)
  target_link_options(sternway_warpctc PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  set_target_properties(sternway_warpctc PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
endif()
if(BUILD_SHARED_LIBS)
  set_property(TARGET sternway_warpctc APPEND PROPERTY INSTALL_RPATH "$ORIGIN/..")
endif()

if(STERNWAY_WITH_CUDA)
  target_compile_definitions(sternway_warpctc PRIVATE STERNWAY_WITH_CUDA)
  target_link_libraries(sternway_warpctc PRIVATE CUDA::cudart_static)
endif()

if(SKBUILD)
  install(TARGETS sternway_warpctc LIBRARY DESTINATION sternway/warpctc)
  install(FILES ctc.h DESTINATION sternway/warpctc)
else()
  install(TARGETS sternway_warpctc EXPORT sternway-targets LIBRARY DESTINATION ${library_dir})
  install(FILES ctc.h DESTINATION ${header_dir})
  if(STERNWAY_PYTHON)
    set(package_dir ${PROJECT_BINARY_DIR}/python/sternway/warpctc)
    set_target_properties(sternway_warpctc PROPERTIES LIBRARY_OUTPUT_DIRECTORY $<1:${package_dir}>)
    configure_file(ctc.h ${package_dir}/ctc.h COPYONLY)
  endif()
endif()
