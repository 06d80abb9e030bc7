#pragma once

#include "lib/base/text/json.h"

namespace trainctl {

/// The tables and the advice of an answer_of.
std::string answer_text(const Json& answer);

}  // namespace trainctl
