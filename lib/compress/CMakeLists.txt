trainctl_library(compress USES backend)
# The server's additions are plain loops, which -O3 vectorizes.
set_source_files_properties(payload.cpp requantize.cpp PROPERTIES
  COMPILE_OPTIONS "$<$<CONFIG:Release>:-O3>;-fno-trapping-math")
