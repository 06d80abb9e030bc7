trainctl_library(evaluate USES report runtime PRIVATE Boost::headers)
