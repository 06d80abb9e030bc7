trainctl_library(backend SOURCES device.cpp host_device.cpp lanes.cpp operands.cpp USES core)

add_subdirectory(ref)
add_subdirectory(cpu)
add_subdirectory(cuda)
