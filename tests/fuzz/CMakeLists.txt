# Every build compiles the targets. Only the preset "fuzz" has libFuzzer to link them with.
thaw_library(thaw_fuzz_targets SOURCES parsers.cc LINKS thaw_likelihood_matrix thaw_model_io)
if(CMAKE_CXX_FLAGS MATCHES "fuzzer-no-link")
  add_executable(fuzz parsers.cc)
  target_link_libraries(fuzz PRIVATE thaw_likelihood_matrix thaw_model_io -fsanitize=fuzzer)
endif()
