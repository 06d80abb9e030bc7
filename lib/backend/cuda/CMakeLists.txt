if(NOT HAVE_CUDA)
  trainctl_library(cuda SOURCES cuda_absent.cpp nccl_absent.cpp USES backend)
  return()
endif()

# The static runtime loads the driver on first use, so the executable starts where there is none.
trainctl_library(cuda
  SOURCES convolutions.cpp cuda_device.cpp cudnn_plans.cpp engine_cache.cpp launcher.cu runtime.cpp
  USES backend
  PRIVATE cudnn CUDA::cudart_static)
target_compile_options(trainctl_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--extended-lambda>)

if(TARGET nccl)
  target_sources(trainctl_cuda PRIVATE nccl.cpp)
  target_link_libraries(trainctl_cuda PRIVATE nccl)
else()
  target_sources(trainctl_cuda PRIVATE nccl_absent.cpp)
endif()
