file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS *.cpp *.cu)
add_library(sternway_cuda OBJECT ${cuda_sources})
sternway_internal_target(sternway_cuda)
if(STERNWAY_WERROR)
  target_compile_options(sternway_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>)
  # The kernels' use of registers is tuned for Hopper.
  if(CMAKE_CUDA_ARCHITECTURES STREQUAL "90-real")
    target_compile_options(sternway_cuda PRIVATE
      $<$<COMPILE_LANGUAGE:CUDA>:-Xptxas=--warn-on-spills,--warning-as-error>)
  endif()
endif()

# The static runtime opens the driver only when it is first used, so the library loads where there is none.
target_link_libraries(sternway_cuda PRIVATE CUDA::cudart_static)
target_link_libraries(sternway PRIVATE CUDA::cudart_static)
target_sources(sternway PRIVATE $<TARGET_OBJECTS:sternway_cuda>)
target_compile_definitions(sternway PRIVATE STERNWAY_WITH_CUDA)
