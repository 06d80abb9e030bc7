trainctl_library(core
  SOURCES child.cpp files.cpp fingerprint.cpp flag.cpp safetensors.cpp signals.cpp table.cpp text.cpp units.cpp
  PRIVATE nlohmann_json::nlohmann_json xxhash)
target_link_libraries(trainctl_core PUBLIC fmt::fmt Threads::Threads)
