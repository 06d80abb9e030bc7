trainctl_library(run USES config kvstore PRIVATE Boost::headers)
target_include_directories(trainctl_run SYSTEM PRIVATE ${protozero_INCLUDE_DIR})
