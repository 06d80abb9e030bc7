trainctl_library(models USES graph)
