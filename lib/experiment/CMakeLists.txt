trainctl_library(experiment SOURCES compare.cpp run_result.cpp USES train)
