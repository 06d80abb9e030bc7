trainctl_library(text USES core PRIVATE Boost::headers)
target_link_libraries(trainctl_text PUBLIC nlohmann_json::nlohmann_json)
