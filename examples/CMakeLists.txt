add_subdirectory(digits)
add_subdirectory(values)
sternway_warnings(values)
