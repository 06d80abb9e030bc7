trainctl_library(launch USES run)
