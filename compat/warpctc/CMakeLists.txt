# Folders of their own, so that installing them never replaces the real warp-ctc or warp-transducer. The two
# libraries share theirs, since Paddle can be pointed at only one folder.
set(header_dir ${CMAKE_INSTALL_INCLUDEDIR}/sternway/warpctc)
set(library_dir ${CMAKE_INSTALL_LIBDIR}/sternway)

foreach(loss ctc rnnt)
  set(target sternway_warp${loss})
  add_library(${target} SHARED ${loss}.cpp)
  add_library(sternway::warp${loss} ALIAS ${target})
  sternway_internal_target(${target})
  target_link_libraries(${target} PRIVATE sternway)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME warp${loss} EXPORT_NAME warp${loss})
  target_include_directories(${target} PUBLIC
    $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}> $<INSTALL_INTERFACE:${header_dir}>)

  # Only the C functions are exported, so that nothing can mix with another copy of sternway in the process.
  if(NOT APPLE)
    target_link_options(${target} PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/${loss}.map)
    set_target_properties(${target} PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${loss}.map)
  endif()
  if(BUILD_SHARED_LIBS)
    set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH "$ORIGIN/..")
  endif()

  if(STERNWAY_WITH_CUDA)
    target_compile_definitions(${target} PRIVATE STERNWAY_WITH_CUDA)
    target_link_libraries(${target} PRIVATE CUDA::cudart_static)
  endif()

  if(SKBUILD)
    install(TARGETS ${target} LIBRARY DESTINATION sternway/warpctc)
    install(FILES ${loss}.h DESTINATION sternway/warpctc)
  else()
    install(TARGETS ${target} EXPORT sternway-targets LIBRARY DESTINATION ${library_dir})
    install(FILES ${loss}.h DESTINATION ${header_dir})
    if(STERNWAY_PYTHON)
      set(package_dir ${PROJECT_BINARY_DIR}/python/sternway/warpctc)
      set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY $<1:${package_dir}>)
      configure_file(${loss}.h ${package_dir}/${loss}.h COPYONLY)
    endif()
  endif()
endforeach()
