# Sets `result` to the architectures to build for: those of the GPUs in this machine that nvcc knows, or else
# those of all from Turing to Blackwell. Each gets machine code, since a driver that is older than nvcc cannot
# compile its PTX. PTX for the oldest serves any other GPU whose driver is new enough.
function(sternway_default_cuda_architectures result nvcc nvidia_smi)
  execute_process(COMMAND ${nvcc} --list-gpu-code OUTPUT_VARIABLE known ERROR_QUIET)
  string(REGEX MATCHALL "[0-9]+" known "${known}")
  execute_process(COMMAND ${nvidia_smi} --query-gpu=compute_cap --format=csv,noheader
    OUTPUT_VARIABLE present RESULT_VARIABLE status ERROR_QUIET)
  if(NOT status EQUAL 0)
    set(present "")
  endif()
  string(REPLACE "." "" present "${present}")
  string(REGEX MATCHALL "[0-9]+" present "${present}")

  # Code for 80 also runs on 86 to 89, and that for 100 and 120 on 103 and 121.
  set(usual 75 80 90 100 120)
  set(chosen "")
  foreach(candidates present usual)
    if(NOT chosen)
      foreach(architecture IN LISTS ${candidates})
        if(architecture IN_LIST known AND architecture GREATER_EQUAL 75)
          list(APPEND chosen ${architecture}-real)
        endif()
      endforeach()
    endif()
  endforeach()
  list(REMOVE_DUPLICATES chosen)
  set(${result} ${chosen} 75-virtual PARENT_SCOPE)
endfunction()
