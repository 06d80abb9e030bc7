trainctl_library(data SOURCES cifar.cpp dataset.cpp loader.cpp open.cpp shapes.cpp sharding.cpp USES core)
