trainctl_library(runtime USES run)
