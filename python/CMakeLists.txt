find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
# On Unix the stable ABI needs the same headers and no library. CMake has a target for it only from 3.26.
if(NOT TARGET Python::SABIModule)
  add_library(Python::SABIModule ALIAS Python::Module)
endif()
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB_RECURSE binding_sources CONFIGURE_DEPENDS src/*.cpp)
# NOMINSIZE: the cost of a call on a tiny tensor is mostly the code of this module.
# STABLE_ABI: one build serves Python 3.12 and all later ones. It has no effect on an older Python.
nanobind_add_module(sternway_python NOMINSIZE STABLE_ABI NB_DOMAIN sternway ${binding_sources})
get_target_property(nanobind_library sternway_python LINK_LIBRARIES)
target_include_directories(sternway_python PRIVATE src)
sternway_internal_target(sternway_python)
target_include_directories(sternway_python SYSTEM PRIVATE
  $<TARGET_PROPERTY:${nanobind_library},INTERFACE_INCLUDE_DIRECTORIES>)
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  # Libraries of outside operators link against the module, so it holds the whole library and has a name by which
  # the loader finds it once Python has imported it. It calls only its own copy, and hides CUDA's.
  target_link_libraries(sternway_python PRIVATE -Wl,--whole-archive sternway -Wl,--no-whole-archive ${CMAKE_DL_LIBS})
  target_link_options(sternway_python PRIVATE LINKER:-Bsymbolic LINKER:-soname,sternway-python-${PROJECT_VERSION}
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  set_target_properties(sternway_python PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
else()
  target_link_libraries(sternway_python PRIVATE sternway ${CMAKE_DL_LIBS})
endif()

set(package_dir ${CMAKE_CURRENT_BINARY_DIR}/sternway)
set_target_properties(sternway_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY $<1:${package_dir}>)

if(SKBUILD)
  install(TARGETS sternway_python LIBRARY DESTINATION sternway)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/include DESTINATION sternway)
else()
  # Links make the build folder a package that follows edits: PYTHONPATH=build/python.
  file(GLOB_RECURSE package_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/sternway
    sternway/*.py sternway/*.pyi sternway/py.typed)
  foreach(name IN LISTS package_files)
    get_filename_component(folder ${package_dir}/${name} DIRECTORY)
    file(MAKE_DIRECTORY ${folder})
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/sternway/${name} ${package_dir}/${name} SYMBOLIC)
  endforeach()
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include ${package_dir}/include SYMBOLIC)
  if(TARGET nanobind-static-abi3)
    # Python prefers a module that was built for its own version, so one from an earlier build would hide this one.
    file(REMOVE ${package_dir}/_core${NB_SUFFIX})
  endif()
endif()
