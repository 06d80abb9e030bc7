trainctl_library(experiment
  SOURCES config_file.cpp experiment.cpp preflight.cpp settings.cpp sweep.cpp user_json.cpp
  USES report)
