add_subdirectory(digits)
add_subdirectory(plugin)
add_subdirectory(values)
sternway_warnings(values)
