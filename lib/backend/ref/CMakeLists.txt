trainctl_library(ref SOURCES ref_device.cpp ref_layers.cpp ref_state.cpp USES backend)
