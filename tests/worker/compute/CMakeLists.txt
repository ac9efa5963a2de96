thaw_test(parity_test SOURCES parity_test.cc LINKS thaw_emulated_module thaw_parity)

thaw_test(stream_test SOURCES stream_test.cc LINKS thaw_emulated_module)

# The same file through nvcc, for the bundle.
if(CUDAToolkit_FOUND)
  set(for_nvcc ${CMAKE_CURRENT_BINARY_DIR}/stream_test.cu)
  file(CONFIGURE OUTPUT ${for_nvcc} CONTENT "#include \"tests/worker/compute/stream_test.cc\"\n")
  set(cuda ${PROJECT_SOURCE_DIR}/worker/compute/cuda)
  add_executable(stream_gpu_test EXCLUDE_FROM_ALL ${for_nvcc} ${cuda}/gpu.cc ${cuda}/stream.cc)
  thaw_use_cuda(stream_gpu_test)
  set_target_properties(stream_gpu_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_link_libraries(stream_gpu_test PRIVATE GTest::gtest_main)
endif()

# The back end again for each sanitizer, as one translation unit. Not in a build that has its own.
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  return()
endif()
set(all_sources ${CMAKE_CURRENT_BINARY_DIR}/all_cuda_sources.cc)
list(TRANSFORM THAW_CUDA_SOURCES REPLACE "(.+)" "#include \"\\1\"\n" OUTPUT_VARIABLE includes)
string(JOIN "" includes ${includes})
file(CONFIGURE OUTPUT ${all_sources} CONTENT
  "${includes}#include \"${CMAKE_CURRENT_SOURCE_DIR}/sanitized_parity.cc\"\n")

# thaw_sanitized_parity(NAME SANITIZERS REPORT FAULT...)
function(thaw_sanitized_parity name sanitizers report)
  add_executable(${name})
  thaw_emulated_sources(${name} ${all_sources})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_compile_options(${name} PRIVATE -O1 -g1 -fsanitize=${sanitizers} -fno-sanitize-recover=all)
  target_link_options(${name} PRIVATE -fsanitize=${sanitizers})
  target_link_libraries(${name} PRIVATE thaw_parity)
  # ThreadSanitizer cannot see how OpenMP synchronises.
  set(run env OMP_THREAD_LIMIT=1 OMP_NUM_THREADS=1 $<TARGET_FILE:${name}>)
  add_test(NAME ${name} COMMAND ${run})
  foreach(fault ${ARGN})
    add_test(NAME ${name}.Catches.${fault} COMMAND ${run} --${fault})
    set_tests_properties(${name}.Catches.${fault} PROPERTIES PASS_REGULAR_EXPRESSION ${report})
  endforeach()
endfunction()

thaw_sanitized_parity(parity_asan address,alignment,bounds heap-buffer-overflow overrun)
thaw_sanitized_parity(parity_tsan thread "data race" race collision)
