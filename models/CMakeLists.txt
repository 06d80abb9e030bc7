trainctl_library(models SOURCES densenet.cpp preactivation_resnet.cpp resnet.cpp squeezenet.cpp zoo.cpp USES graph)
