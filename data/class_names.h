#pragma once

#include "data/splits.h"

namespace trainctl {

/// Where a list's labels are whole numbers and a file beside it, such as classes.txt, names each: those
/// names, and a notice of the file. Otherwise `labels`. Refuses where two such files disagree.
std::vector<std::string> named_classes(const std::vector<std::string>& labels, const Listing& list,
                                       std::vector<std::string>& notices);

}  // namespace trainctl
