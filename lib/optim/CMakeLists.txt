trainctl_library(optim SOURCES optimizer.cpp schedule.cpp USES plan)
