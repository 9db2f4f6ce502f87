add_subdirectory(digits)
add_subdirectory(plugin)
add_subdirectory(values)
sternway_warnings(values)

# Users build it against the Python package, as its README says. Here it is only compiled.
add_library(scale_operator OBJECT operator/scale.cpp)
target_link_libraries(scale_operator PRIVATE sternway::sternway)
sternway_warnings(scale_operator)
