trainctl_library(explain SOURCES answer.cpp explain.cpp link.cpp probe.cpp step_model.cpp USES train)
