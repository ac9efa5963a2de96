find_library(DNNL_LIBRARY dnnl REQUIRED)

thaw_library(thaw_device SOURCES device.cc LINKS ${CMAKE_DL_LIBS})

thaw_library(thaw_compute
  SOURCES fft.cc gemm.cc parallel.cc cpu/exposure.cc cpu/harmonics.cc cpu/masses.cc cpu/schedule.cc cpu/slices.cc
          spectrum.cc cpu/image_filter.cc cpu/pose_search.cc
          volume_fft.cc cpu/back_projector.cc cpu/basis_slicer.cc cpu/slice_samples.cc
          cpu/class_search.cc
  LINKS thaw_device thaw_physics ${DNNL_LIBRARY} fftw3f_threads fftw3f hwy::hwy OpenMP::OpenMP_CXX
        absl::flat_hash_map)
# The kernels need vectors of a fixed size. On x86 the least is SSSE3, which dates from 2006.
target_compile_definitions(thaw_compute PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSE4|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_compile_options(thaw_compute PRIVATE -mssse3)
endif()
# Skips the recovery of infinities in complex products, which costs a call each.
target_compile_options(thaw_compute PUBLIC $<$<CXX_COMPILER_ID:GNU>:-fcx-limited-range>)
target_compile_definitions(thaw_compute PUBLIC EIGEN_DONT_PARALLELIZE)

thaw_library(thaw_symmetric SOURCES symmetric.cc LINKS Eigen3::Eigen)

thaw_library(thaw_primitives SOURCES cpu/primitives.cc LINKS thaw_compute)
add_subdirectory(cuda)

thaw_library(thaw_point_sets SOURCES cpu/kmeans.cc cpu/sinkhorn.cc cpu/sliced_wasserstein.cc
  LINKS thaw_physics hwy::hwy OpenMP::OpenMP_CXX)
target_compile_definitions(thaw_point_sets PRIVATE
  $<TARGET_PROPERTY:thaw_compute,COMPILE_DEFINITIONS>)
target_compile_options(thaw_point_sets PRIVATE $<TARGET_PROPERTY:thaw_compute,COMPILE_OPTIONS>)
thaw_library(thaw_planes SOURCES plane_fft.cc cpu/exposure_sum.cc cpu/plane_loops.cc cpu/planes.cc
  LINKS thaw_compute)
# Without the promise about traps, no loop that holds a comparison is vectorised. GCC's generic
# tuning also shuns gathers and 512-bit vectors, which these loops live on.
set(plane_loop_options -fno-trapping-math)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND plane_loop_options -mtune=skylake-avx512 -mprefer-vector-width=512)
endif()
set_source_files_properties(cpu/plane_loops.cc PROPERTIES COMPILE_OPTIONS "${plane_loop_options}"
  COMPILE_DEFINITIONS "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")

thaw_library(thaw_manifolds SOURCES cpu/manifolds.cc LINKS thaw_compute)
target_compile_definitions(thaw_manifolds PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSE4|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
target_compile_options(thaw_manifolds PRIVATE
  $<TARGET_PROPERTY:thaw_compute,COMPILE_OPTIONS> ${plane_loop_options})
