trainctl_library(data USES image math os PRIVATE LibArchive::LibArchive md)
embed_python(trainctl_data convert)
