find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB_RECURSE binding_sources CONFIGURE_DEPENDS src/*.cpp)
# NOMINSIZE: the cost of a call on a tiny tensor is mostly the code of this module.
nanobind_add_module(sternway_python NOMINSIZE NB_DOMAIN sternway ${binding_sources})
target_include_directories(sternway_python PRIVATE src)
sternway_internal_target(sternway_python)
target_include_directories(sternway_python SYSTEM PRIVATE
  $<TARGET_PROPERTY:nanobind-static,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(sternway_python PRIVATE sternway ${CMAKE_DL_LIBS})
# The module exports only its entry point, so that no other copy of the library or of CUDA's can mix with it.
target_link_options(sternway_python PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,ALL>)

set(package_dir ${CMAKE_CURRENT_BINARY_DIR}/sternway)
set_target_properties(sternway_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY $<1:${package_dir}>)

if(SKBUILD)
  install(TARGETS sternway_python LIBRARY DESTINATION sternway)
else()
  # Links make the build folder a package that follows edits: PYTHONPATH=build/python.
  file(GLOB_RECURSE package_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/sternway
    sternway/*.py sternway/*.pyi sternway/py.typed)
  foreach(name IN LISTS package_files)
    get_filename_component(folder ${package_dir}/${name} DIRECTORY)
    file(MAKE_DIRECTORY ${folder})
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/sternway/${name} ${package_dir}/${name} SYMBOLIC)
  endforeach()
endif()
