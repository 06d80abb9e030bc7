trainctl_library(os USES text PRIVATE Boost::headers CURL::libcurl)
