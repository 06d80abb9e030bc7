#pragma once

#include "data/dataset.h"

namespace trainctl {

/// Any number of classes, each a small tile of colours that the seed decides. An image repeats its tile in
/// other shades, light and noise. Images are drawn as they are read, so none is kept.
Data make_weaves(const DataSpec& spec);

}  // namespace trainctl
