trainctl_library(models SOURCES preactivation_resnet.cpp zoo.cpp USES graph)
