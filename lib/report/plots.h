#pragma once

#include "lib/report/compare.h"

namespace trainctl {

struct Plot {
  std::string name;  ///< For its file.
  std::string svg;
};

/// Those that the runs have figures for, of the first Style::kCount columns.
std::vector<Plot> plots_of(const Comparison& comparison);

}  // namespace trainctl
