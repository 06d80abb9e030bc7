find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CCACHE})
endif()

# Include paths and warnings for every target. Ops are aggregates whose unnamed members are meant to be empty.
add_library(trainctl_settings INTERFACE)
target_include_directories(trainctl_settings INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_options(trainctl_settings INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>")
if(TRAINCTL_WERROR)
  target_compile_options(trainctl_settings INTERFACE
    $<$<COMPILE_LANGUAGE:CXX>:-Werror> $<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings>)
endif()

# trainctl_library(NAME SOURCES file... [USES folder...] [PRIVATE vendor-target...])
function(trainctl_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;USES;PRIVATE" ${ARGN})
  list(TRANSFORM ARG_USES PREPEND trainctl_)
  add_library(trainctl_${name} STATIC ${ARG_SOURCES})
  target_link_libraries(trainctl_${name} PUBLIC trainctl_settings ${ARG_USES} PRIVATE ${ARG_PRIVATE})
endfunction()
