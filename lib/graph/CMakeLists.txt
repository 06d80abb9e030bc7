trainctl_library(graph SOURCES builder.cpp parameters.cpp USES core)
