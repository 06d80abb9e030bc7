trainctl_library(report USES run PRIVATE Boost::headers)
