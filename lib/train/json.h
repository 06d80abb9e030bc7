#pragma once

#include <nlohmann/json.hpp>

namespace trainctl {

using Json = nlohmann::ordered_json;

/// JSON text. A path that is not UTF-8 loses its odd bytes rather than the run.
std::string json_text(const Json& json, int indent = -1);

/// Refuses nesting deep enough to exhaust the stack. Other damage throws Json::exception.
Json parse_json(std::string_view text, const std::string& source);

}  // namespace trainctl
