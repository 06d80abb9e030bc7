trainctl_library(ref SOURCES ref_convolutions.cpp ref_device.cpp ref_layers.cpp ref_state.cpp USES backend)
