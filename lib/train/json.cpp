#include "lib/train/json.h"

#include "lib/core/error.h"

namespace trainctl {
namespace {

/// The parser's own hook for this takes time that grows with the square of a list's length.
bool nests_too_deeply(std::string_view text) {
  int64_t depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size() && depth <= int64_t{kDeepestJson}; ++i) {
    const char letter = text[i];
    if (letter == '"') in_string = !in_string;
    if (letter == '\\') ++i;
    if (!in_string)
      depth += (letter == '[' || letter == '{' ? 1 : 0) - (letter == ']' || letter == '}' ? 1 : 0);
  }
  return depth > int64_t{kDeepestJson};
}

}  // namespace

std::string json_text(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

Json parse_json(std::string_view text, const std::string& source) {
  if (nests_too_deeply(text))
    refuse("{} nests deeper than {} levels, so trainctl did not write it", source, kDeepestJson);
  return Json::parse(text);
}

std::string as_typed(const Json& value, const char* unset) {
  if (!value.is_array())
    return value.is_string() ? value.get<std::string>() : value.is_null() ? unset : value.dump();
  std::string list;
  for (const Json& item : value) list += (list.empty() ? "" : ",") + as_typed(item, unset);
  return list;
}

}  // namespace trainctl
