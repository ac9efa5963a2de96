# A family adds its file here. The tests compile the same list for the host.
set(sources
  gpu.cc
  primitives.cu
  stream.cc
)
list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set(THAW_CUDA_SOURCES ${sources} CACHE INTERNAL "")
set(THAW_CUDA_LINK_OPTIONS
  LINKER:--no-undefined LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  CACHE INTERNAL "")

if(NOT CUDAToolkit_FOUND)
  return()
endif()

add_library(thaw-cuda MODULE ${sources})
set_target_properties(thaw-cuda PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}
  CUDA_ARCHITECTURES OFF
  CUDA_RUNTIME_LIBRARY Static
  EXPORT_COMPILE_COMMANDS OFF)
target_include_directories(thaw-cuda PRIVATE ${PROJECT_SOURCE_DIR})
# Machine code for all three generations comes from one PTX, so that nvcc parses a file once rather
# than three times. The driver compiles that PTX for later cards.
target_compile_options(thaw-cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:
  -arch=compute_75 -code=sm_75,sm_80,sm_90,compute_75 -lineinfo
  --expt-relaxed-constexpr -Werror=cross-execution-space-call>)
target_link_libraries(thaw-cuda PRIVATE
  absl::statusor absl::strings CUDA::cublas CUDA::cufft CUDA::cudart_static)
target_link_options(thaw-cuda PRIVATE ${THAW_CUDA_LINK_OPTIONS})
