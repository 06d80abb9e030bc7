trainctl_library(graph SOURCES builder.cpp cost.cpp parameters.cpp USES core)
