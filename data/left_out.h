#pragma once

#include "data/splits.h"

namespace trainctl {

/// Notices of the images, lists and archives under `top` that none of a data set's parts uses.
std::vector<std::string> left_out_of(const std::vector<Listing*>& parts, const fs::path& top);

}  // namespace trainctl
