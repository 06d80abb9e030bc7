trainctl_library(train USES runtime PRIVATE Eigen3::Eigen)
