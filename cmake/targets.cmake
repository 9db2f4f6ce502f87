# The project's warnings, for any target built here.
function(sternway_warnings target)
  target_compile_options(${target} PRIVATE
    $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wshadow $<$<BOOL:${STERNWAY_WERROR}>:-Werror>>)
endfunction()

# A target that sees the private headers under src/.
function(sternway_internal_target target)
  sternway_warnings(${target})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  # Without this, position-independent code cannot inline a function that another library could replace.
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fno-semantic-interposition>)
endfunction()
