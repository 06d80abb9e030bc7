trainctl_library(train USES runtime)
