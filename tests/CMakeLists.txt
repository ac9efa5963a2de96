find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

# thaw_test(NAME SOURCES file... [LINKS target...])
# Tests that need the reference data find it at THAW_SHARED_DIR, and skip where it is absent.
function(thaw_test name)
  cmake_parse_arguments(arg "" "" "SOURCES;LINKS" ${ARGN})
  add_executable(${name} ${arg_SOURCES})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_definitions(${name} PRIVATE THAW_SHARED_DIR="${PROJECT_SOURCE_DIR}/../shared")
  target_link_libraries(${name} PRIVATE GTest::gmock_main ${arg_LINKS})
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300)
endfunction()

add_subdirectory(support)
add_subdirectory(worker/io/report)
