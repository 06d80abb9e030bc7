trainctl_library(data USES math os PRIVATE CURL::libcurl LibArchive::LibArchive exif md stb)
# Resampling is plain loops, which -O3 vectorizes.
set_source_files_properties(image.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
