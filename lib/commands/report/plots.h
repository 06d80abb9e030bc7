#pragma once

#include "lib/commands/report/chart.h"
#include "lib/commands/report/facets.h"

namespace trainctl {

struct Plot {
  std::string name;  ///< For its file.
  std::string title;
  std::vector<Chart> panels;
  /// What its own marks mean, beyond the configurations' styles.
  std::vector<LegendEntry> marks;
  /// The configurations, for where it stands alone.
  std::vector<LegendEntry> legend;

  /// One image, with its legend and with no title.
  std::string svg() const;
};

std::vector<LegendEntry> legend_of(const Facets& facets);

/// Those that the runs have figures for.
std::vector<Plot> plots_of(const Comparison& comparison, const Facets& facets);

}  // namespace trainctl
