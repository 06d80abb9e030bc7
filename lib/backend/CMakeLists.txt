trainctl_library(backend USES math os)
