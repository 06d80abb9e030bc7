trainctl_library(compress USES optim)
# The server's additions are plain loops, which -O3 vectorizes.
set_source_files_properties(payload.cpp requantize.cpp PROPERTIES
  COMPILE_OPTIONS "$<$<CONFIG:Release>:-O3>;-fno-trapping-math")

# The executable carries the Python side of plugins as text, so that no host needs a file of ours.
foreach(name plugin_host plugin_state)
  file(READ ${name}.py script)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${name}.py)
  file(CONFIGURE OUTPUT ${name}.inc CONTENT "R\"python(@script@)python\"\n" @ONLY)
endforeach()
target_include_directories(trainctl_compress PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
