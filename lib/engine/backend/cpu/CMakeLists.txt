if(NOT HAVE_CPU)
  trainctl_library(cpu SOURCES cpu_absent.cpp SUBFOLDERS simd USES backend)
  return()
endif()

trainctl_library(cpu
  SOURCES broadcasts.cpp conv_depthwise.cpp matmul.cpp pixel_layers.cpp
          chunk_stages.cpp chunks.cpp context.cpp conv.cpp conv_engine.cpp conv_onednn.cpp conv_operands.cpp conv_plan.cpp
          conv_pointwise.cpp conv_unfolded.cpp conv_winograd.cpp cpu_device.cpp layers.cpp low_rank.cpp muon.cpp products.cpp
          signs.cpp sparse.cpp thread_team.cpp updates.cpp vectors.cpp
          simd/combine.cpp simd/depthwise.cpp simd/functions.cpp simd/pixels.cpp
          simd/matrix.cpp simd/rows.cpp simd/softmax.cpp simd/state.cpp simd/windows.cpp simd/winograd.cpp
  SUBFOLDERS simd
  USES backend
  PRIVATE dnnl hwy)
# Highway includes each of these files again for every instruction set, which works only for one file in a unit.
file(GLOB simd simd/*.cpp)
set_source_files_properties(${simd} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# We start no OpenMP threads, and only steer oneDNN's runtime, which is GCC's. Clang's -fopenmp would load a second.
target_link_libraries(trainctl_cpu PRIVATE gomp)
target_compile_options(trainctl_cpu PRIVATE $<$<CONFIG:Release>:-O3> -fopenmp-simd -fno-math-errno -ffp-contract=fast)
# The kernels keep vectors in arrays and use operators on them, which SVE's sizeless vectors do not allow.
target_compile_definitions(trainctl_cpu PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
