# A family adds its file here. The tests compile the same list for the host.
set(sources
  back_projector.cu
  basis_slicer.cu
  class_search.cu
  gpu.cc
  manifolds.cu
  pose_search.cu
  planes.cu
  primitives.cu
  stream.cc
)
list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set(THAW_CUDA_SOURCES ${sources} CACHE INTERNAL "")

if(NOT CUDAToolkit_FOUND)
  return()
endif()

# thaw_use_cuda(TARGET)
function(thaw_use_cuda target)
  set_target_properties(${target} PROPERTIES
    CUDA_ARCHITECTURES OFF
    CUDA_RUNTIME_LIBRARY Static
    EXPORT_COMPILE_COMMANDS OFF
    POSITION_INDEPENDENT_CODE ON)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  # Machine code for all three generations comes from one PTX, so that nvcc parses a file once
  # rather than three times. The driver compiles that PTX for later cards.
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:
    -arch=compute_75 -code=sm_75,sm_80,sm_90,compute_75 -lineinfo
    --expt-relaxed-constexpr -Werror=cross-execution-space-call>)
  target_link_libraries(${target} PRIVATE
    absl::statusor absl::strings CUDA::cublas CUDA::cufft CUDA::cudart_static)
endfunction()

add_library(thaw-cuda MODULE ${sources})
thaw_use_cuda(thaw-cuda)
set_target_properties(thaw-cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
target_link_options(thaw-cuda PRIVATE
  LINKER:--no-undefined LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
