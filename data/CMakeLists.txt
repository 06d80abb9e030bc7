trainctl_library(data USES image math os PRIVATE CURL::libcurl LibArchive::LibArchive md)
