#include "lib/commands/report/bar_plots.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "lib/base/text/units.h"
#include "lib/commands/report/run_figures.h"

namespace trainctl {
namespace {

struct Bar {
  struct Part {
    std::string name;
    const char* fill;
    double seconds;
  };

  std::vector<Part> parts;
  std::string note;  ///< After its length, or in its place.

  double seconds() const {
    double total = 0;
    for (const Part& part : parts) total += part.seconds;
    return total;
  }
};

/// Each panel has a scale of its own, since links differ a hundredfold.
std::vector<Chart> panels_of(const Comparison& comparison, const Facets& facets, const std::string& axis,
                             const std::function<Bar(const Series&)>& bar_of) {
  constexpr double kLongestBar = Chart::kWidth - 140;
  std::vector<Chart> panels;
  for (const Facet& facet : facets.all()) {
    std::vector<std::pair<Series, Bar>> bars;
    double longest = 0;
    for (const Series& series : facet.series) {
      const Bar bar = bar_of(series);
      if (!(bar.seconds() > 0) && !(bar.parts.empty() && !bar.note.empty())) continue;
      longest = std::max(longest, bar.seconds());
      bars.emplace_back(series, bar);
    }
    if (bars.empty()) continue;
    Chart& chart = panels.emplace_back(facet.title);
    for (const auto& [series, bar] : bars) {
      const std::string& name = facets.names()[series.style];
      const double top = chart.extend(40);
      chart.add_text(4, top + 13, name);
      double left = 4;
      for (const Bar::Part& part : bar.parts) {
        const double width = std::max(0.0, part.seconds) / longest * kLongestBar;
        chart.add(
            with_tooltip(fmt::format(R"(<rect x="{:.1f}" y="{}" width="{:.1f}" height="16" fill="{}"/>)",
                                     left, top + 18, width, part.fill),
                         {name, fmt::format("{}: {}", part.name, human_seconds(part.seconds))}));
        left += width;
      }
      const char* mark = has_projected_times(comparison.columns[series.column]) ? "*" : "";
      chart.add_text(left + 6, top + 30,
                     (bar.parts.empty() ? "" : human_seconds(bar.seconds()) + mark) + bar.note);
    }
    chart.add_text(4, chart.extend(26) + 16, axis);
  }
  return panels;
}

void note_projections(Plot& plot, const Comparison& comparison) {
  if (std::any_of(comparison.columns.begin(), comparison.columns.end(), has_projected_times))
    plot.marks.push_back({"* projected from a few steps", ""});
}

}  // namespace

Plot time_by_part(const Comparison& comparison, const Facets& facets) {
  struct Part {
    const char* name;
    const char* fill;  // Not the columns' colours, which mean something else in the other plots.
    double EpochResult::*figure;
    double EpochResult::*without = nullptr;
  };
  using E = EpochResult;
  constexpr std::array<Part, 5> kParts{{{"compute", "#bbbbbb", &E::compute_seconds},
                                        {"waiting for others", "#332288", &E::wait_seconds},
                                        {"codec", "#ddcc77", &E::codec_seconds},
                                        {"data", "#44aa99", &E::data_seconds},
                                        {"validation and saving", "#cc6677", &E::wall_seconds, &E::seconds}}};
  Plot plot{"time", "Where an epoch's time went",
            panels_of(comparison, facets, "time of an epoch", [&](const Series& series) {
              const auto mean = [&](double E::*figure) {
                return figure == nullptr ? 0 : mean_of_epochs(comparison.columns[series.column], figure);
              };
              Bar bar;
              for (const Part& part : kParts)
                bar.parts.push_back({part.name, part.fill, mean(part.figure) - mean(part.without)});
              return bar;
            })};
  for (const Part& part : kParts)
    plot.marks.push_back(
        {part.name, fmt::format(R"(<rect x="-8" y="-5" width="16" height="10" fill="{}"/>)", part.fill)});
  note_projections(plot, comparison);
  return plot;
}

Plot time_to_accuracy(const Comparison& comparison, const Facets& facets) {
  const Row* row = comparison.sections.back().find("time-to-target");
  if (row == nullptr) return {};
  Plot plot{"time-to-accuracy", "Training " + row->label + " accuracy",
            panels_of(comparison, facets, "training " + row->label + " accuracy", [&](const Series& series) {
              const Cell& cell = row->cells[series.column];
              if (std::isnan(cell.value)) return Bar{{}, cell.text};
              const size_t all = comparison.columns[series.column].runs.size();
              return Bar{{{row->label, Style(series.style).colour, cell.value}},
                         cell.runs < all ? fmt::format(" ({} of {})", cell.runs.value_or(0), all) : ""};
            })};
  note_projections(plot, comparison);
  return plot;
}

}  // namespace trainctl
