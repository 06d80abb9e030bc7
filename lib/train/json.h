#pragma once

#include <nlohmann/json.hpp>

namespace trainctl {

using Json = nlohmann::ordered_json;

constexpr size_t kDeepestJson = 32;

/// JSON text. A path that is not UTF-8 loses its odd bytes rather than the run.
std::string json_text(const Json& json, int indent = -1);

/// Refuses nesting deep enough to exhaust the stack. Other damage throws Json::exception.
Json parse_json(std::string_view text, const std::string& source);

/// A value as it would follow its flag, with `unset` for null.
std::string as_typed(const Json& value, const char* unset);

}  // namespace trainctl
