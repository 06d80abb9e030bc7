#include "lib/commands/report/plots.h"

#include <fmt/format.h>

#include "lib/commands/report/bar_plots.h"
#include "lib/commands/report/learning_plots.h"
#include "lib/commands/report/tradeoff_plots.h"

namespace trainctl {

std::string Plot::svg() const {
  const size_t across = panels.size() == 4 ? 2 : std::min<size_t>(panels.size(), 3);
  Chart chart("", static_cast<double>(across) * Chart::kWidth);
  chart.describe(title);
  chart.add_panels(panels);
  chart.add_legend(legend);
  chart.add_legend(marks);
  return chart.svg();
}

std::vector<LegendEntry> legend_of(const Facets& facets) {
  std::vector<LegendEntry> entries;
  for (const std::string& name : facets.names()) {
    const Style style(entries.size());
    entries.push_back(
        {name, fmt::format(R"(<path d="M-10 0h20" {}/>)", style.stroke()) + style.marker(0, 0)});
  }
  return entries;
}

std::vector<Plot> plots_of(const Comparison& comparison, const Facets& facets) {
  std::vector<Plot> plots{speedup_by_bandwidth(comparison, facets), accuracy_by_bytes(comparison, facets),
                          time_to_accuracy(comparison, facets)};
  for (Plot& plot : learning_plots(comparison, facets)) plots.push_back(std::move(plot));
  plots.push_back(time_by_part(comparison, facets));
  std::erase_if(plots, [](const Plot& plot) { return plot.panels.empty(); });
  return plots;
}

}  // namespace trainctl
