# Finds the libraries, and sets HAVE_CPU, HAVE_CUDA and HAVE_MPI for the parts that are optional.

# Imports a library that has no usable CMake package as the target NAME.
function(import_library name header library)
  find_path(${name}_INCLUDE_DIR ${header} ${ARGN})
  find_library(${name}_LIBRARY NAMES ${library} ${ARGN})
  if(${name}_INCLUDE_DIR AND ${name}_LIBRARY)
    add_library(${name} UNKNOWN IMPORTED)
    set_target_properties(${name} PROPERTIES
      IMPORTED_LOCATION ${${name}_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${${name}_INCLUDE_DIR})
  endif()
endfunction()

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(CLI11 REQUIRED)
find_package(CURL REQUIRED)
find_package(LibArchive REQUIRED)
import_library(exif libexif/exif-data.h exif REQUIRED)
import_library(md md5.h md REQUIRED)
import_library(stb stb/stb_image.h stb REQUIRED)
import_library(xxhash xxhash.h xxhash REQUIRED)

set(HAVE_CPU OFF)
if(TRAINCTL_WITH_CPU)
  # Debian's own package file for oneDNN insists on OpenCL's headers, which we have no use for.
  import_library(dnnl oneapi/dnnl/dnnl.hpp dnnl)
  import_library(hwy hwy/highway.h hwy)
  if(TARGET dnnl AND TARGET hwy)
    find_package(OpenMP REQUIRED COMPONENTS CXX)
    set(HAVE_CPU ON)
  endif()
endif()

set(HAVE_CUDA OFF)
if(TRAINCTL_WITH_CUDA)
  find_package(CUDAToolkit 12 QUIET)
  if(CUDAToolkit_FOUND)
    import_library(cudnn cudnn_graph.h cudnn HINTS ${CUDAToolkit_INCLUDE_DIRS} ${CUDAToolkit_LIBRARY_DIR})
    import_library(nccl nccl.h nccl HINTS ${CUDAToolkit_INCLUDE_DIRS} ${CUDAToolkit_LIBRARY_DIR})
    if(TARGET cudnn)
      set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE} CACHE FILEPATH "")
      # Machine code for Turing to Hopper, and PTX for whatever is newer.
      set(CMAKE_CUDA_ARCHITECTURES "75-real;80-real;90" CACHE STRING "")
      enable_language(CUDA)
      # Some CMake versions do not know that nvcc has C++20.
      set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
      set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
      set(HAVE_CUDA ON)
    else()
      message(WARNING "The CUDA toolkit is here but cuDNN 9 is not, so the CUDA back end is left out")
    endif()
  endif()
endif()

set(HAVE_MPI OFF)
if(TRAINCTL_WITH_MPI)
  find_package(MPI QUIET COMPONENTS C)
  set(HAVE_MPI ${MPI_C_FOUND})
endif()

message(STATUS "trainctl parts: CPU ${HAVE_CPU}, CUDA ${HAVE_CUDA}, MPI ${HAVE_MPI}")
