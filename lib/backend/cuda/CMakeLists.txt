if(NOT HAVE_CUDA)
  trainctl_library(cuda SOURCES cuda_absent.cpp nccl_absent.cpp SUBFOLDERS kernels USES backend)
  return()
endif()

# The static runtime loads the driver on first use, so the executable starts where there is none.
trainctl_library(cuda
  SOURCES convolutions.cpp cuda_device.cpp cudnn_plans.cpp engine_cache.cpp engine_trial.cpp ledger.cpp runtime.cpp
          sequences.cpp streams.cpp kernels/filters.cu kernels/layers.cu kernels/loss.cu kernels/low_rank.cu
          kernels/muon.cu kernels/norms.cu kernels/signs.cu kernels/sparse.cu kernels/trials.cu kernels/updates.cu
          kernels/vectors.cu
  SUBFOLDERS kernels
  USES backend
  PRIVATE cudnn CUDA::cudart_static)
# Without fused multiply-adds a formula gives the same bits in every kernel, and on the host: backward finds the
# ReLU's mask that forward used, and a GPU requantizes as a server does. Memory binds these kernels, not arithmetic.
target_compile_options(trainctl_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--fmad=false>)

if(TARGET nccl)
  target_sources(trainctl_cuda PRIVATE nccl.cpp)
  target_link_libraries(trainctl_cuda PRIVATE nccl)
else()
  target_sources(trainctl_cuda PRIVATE nccl_absent.cpp)
endif()
