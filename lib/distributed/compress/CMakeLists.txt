trainctl_library(compress USES optim)
# The server's additions are plain loops, which -O3 vectorizes.
set_source_files_properties(payload.cpp requantize.cpp PROPERTIES
  COMPILE_OPTIONS "$<$<CONFIG:Release>:-O3>;-fno-trapping-math")

embed_python(trainctl_compress plugin_host plugin_state)
