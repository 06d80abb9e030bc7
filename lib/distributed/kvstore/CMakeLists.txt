trainctl_library(kvstore USES comm compress)
