trainctl_library(optim SOURCES optimizer.cpp row_sparse.cpp schedule.cpp USES plan)
