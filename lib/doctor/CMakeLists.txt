trainctl_library(doctor USES experiment)
