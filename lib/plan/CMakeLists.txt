trainctl_library(plan
  SOURCES arena.cpp backward.cpp forward.cpp layers.cpp lowering.cpp program.cpp verify.cpp
  USES backend graph)
