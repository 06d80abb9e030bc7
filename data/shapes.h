#pragma once

#include "data/dataset.h"

namespace trainctl {

/// Ten light geometric figures at random places, sizes, tilts and colours, among clutter and noise.
Data make_shapes(const DataSpec& spec);

}  // namespace trainctl
