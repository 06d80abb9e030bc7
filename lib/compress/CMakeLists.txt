trainctl_library(compress SOURCES codec.cpp payload.cpp sign_codec.cpp USES plan)
# The server's additions are plain loops, which -O3 vectorizes.
set_source_files_properties(payload.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
