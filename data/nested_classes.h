#pragma once

#include "data/splits.h"

namespace trainctl {

/// Class folders may hold folders. With --class-depth, makes the folders of that depth the classes of every
/// split that has no list. Without it, refuses where either depth could be meant.
void settle_class_depth(Splits& splits, const DataSpec& spec);

}  // namespace trainctl
