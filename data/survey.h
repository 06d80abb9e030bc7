#pragma once

#include "data/dataset.h"

namespace trainctl {

/// For data opened as a check: its classes and their balance, its images' sizes, its duplicates and its
/// leaks.
std::string survey(const Data& data);

}  // namespace trainctl
