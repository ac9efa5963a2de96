# The emulation itself is compiled once, without sanitizers.
add_library(thaw_emulator OBJECT libraries.cc runtime.cc threads.cc)
set_target_properties(thaw_emulator PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(thaw_emulator PUBLIC ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(thaw_emulator PRIVATE -fno-sanitize=all -fopenmp-simd -O2)
target_link_libraries(thaw_emulator PUBLIC absl::statusor absl::strings fftw3f_threads fftw3f)

# thaw_emulated_sources(TARGET file...): adds CUDA sources to a target of the calling folder as C++.
function(thaw_emulated_sources target)
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX)
  target_sources(${target} PRIVATE ${ARGN})
  target_compile_options(${target} PRIVATE -Wno-unknown-pragmas -fno-strict-aliasing)
  target_link_libraries(${target} PRIVATE thaw_emulator)
endfunction()

# A twin of libthaw-cuda.so. It exports everything, so a test may have kernels of its own.
add_library(thaw_emulated_module SHARED)
thaw_emulated_sources(thaw_emulated_module ${THAW_CUDA_SOURCES})
target_compile_options(thaw_emulated_module PRIVATE -fno-semantic-interposition)
target_link_options(thaw_emulated_module PRIVATE LINKER:--no-undefined)
target_link_libraries(thaw_emulated_module PUBLIC absl::statusor)
target_include_directories(thaw_emulated_module INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
