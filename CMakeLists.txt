cmake_minimum_required(VERSION 3.25)
project(thaw VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
# -O2 builds much faster than -O3, and the hot loops are vectorised by hand.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
add_compile_options(-Wall -Wextra -Wno-sign-compare -Wno-missing-field-initializers -fno-math-errno)

find_package(absl CONFIG REQUIRED)
find_package(Eigen3 CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(spdlog CONFIG REQUIRED)

# thaw_library(NAME SOURCES file... [LINKS target...]); includes are written from the root.
function(thaw_library name)
  cmake_parse_arguments(arg "" "" "SOURCES;LINKS" ${ARGN})
  add_library(${name} STATIC ${arg_SOURCES})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PUBLIC absl::statusor absl::strings absl::str_format ${arg_LINKS})
endfunction()

add_subdirectory(proto)
add_subdirectory(server)
add_subdirectory(worker)
add_subdirectory(client/cli)

include(CTest)
if(BUILD_TESTING)
  add_subdirectory(tests)
endif()
