#pragma once

#include "data/splits.h"

namespace trainctl {

/// A set whose images lie in folders may also bring lists, such as train.txt or labels.csv. The lists say
/// which images are for what, and which folders are the classes. Returns their listings, or none where there
/// are no such lists or they only repeat `by_folders`. Refuses where their labels contradict the folders.
std::vector<Listing> lists_over_folders(const Splits& by_folders, const DataSpec& spec);

}  // namespace trainctl
