#include "lib/train/json.h"

#include "lib/core/error.h"

namespace trainctl {

std::string json_text(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

Json parse_json(std::string_view text, const std::string& source) {
  constexpr int kDeepestNesting = 32;
  return Json::parse(text, [&](int depth, Json::parse_event_t, Json&) {
    if (depth > kDeepestNesting)
      refuse("{} nests deeper than {} levels, so trainctl did not write it", source, kDeepestNesting);
    return true;
  });
}

}  // namespace trainctl
