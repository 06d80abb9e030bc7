#include "lib/commands/report/tradeoff_plots.h"

#include <fmt/format.h>

#include <algorithm>

#include "lib/base/text/units.h"
#include "lib/commands/report/run_figures.h"
#include "lib/commands/report/statistics.h"

namespace trainctl {
namespace {

constexpr const char* kFrontier = R"(fill="none" stroke="#999" stroke-width="1.2" stroke-dasharray="4 3")";

struct Spot {
  Series series;
  double x, y, low, high;
  std::string text;
  bool is_hollow = false;
};
using Spots = std::vector<Spot>;

struct Panels {
  std::vector<std::pair<std::string, Spots>> all;
  std::vector<double> xs, ys;

  /// Leaves out spots that have no place on the axes, and sorts the rest from left to right.
  Panels(const std::vector<Facet>& facets, const std::function<Spot(const Series&)>& spot_of) {
    for (const Facet& facet : facets) {
      Spots spots;
      for (const Series& series : facet.series) {
        const Spot spot = spot_of(series);
        if (!(spot.x > 0) || !std::isfinite(spot.y)) continue;
        xs.push_back(spot.x);
        ys.push_back(spot.y);
        spots.push_back(spot);
      }
      std::stable_sort(spots.begin(), spots.end(), [](const Spot& a, const Spot& b) { return a.x < b.x; });
      if (!spots.empty()) all.emplace_back(facet.title, std::move(spots));
    }
  }
};

void draw_spots(Chart& chart, const Spots& spots, const Comparison& comparison) {
  const auto height = [&](double value) {
    return std::clamp(chart.y(value), chart.plot_top(), chart.plot_bottom());
  };
  for (const Spot& spot : spots) {
    const Style style(spot.series.style);
    if (spot.low < spot.high)
      chart.add(fmt::format(R"(<path d="M{:.1f} {:.1f}V{:.1f}" stroke="{}"/>)", chart.x(spot.x),
                            height(spot.low), height(spot.high), style.colour));
    chart.add(style.marker(chart.x(spot.x), chart.y(spot.y), spot.is_hollow));
    chart.add_probe(spot.x, spot.y, {comparison.name_of(spot.series.column), spot.text});
  }
}

void draw_frontier(Chart& chart, const Spots& spots) {
  std::string path = fmt::format("M{:.1f} {:.1f}", chart.x(spots.front().x), chart.y(spots.front().y));
  double best = spots.front().y;
  for (const Spot& spot : spots) {
    best = std::max(best, spot.y);
    path += fmt::format("H{:.1f}V{:.1f}", chart.x(spot.x), chart.y(best));
  }
  chart.add(fmt::format(R"(<path class="frontier" d="{}" {}/>)", path, kFrontier));
}

using SpeedupCurve = std::vector<std::pair<double, double>>;

/// Empty unless the column's baseline is on its own link, and explain has predicted both.
SpeedupCurve predicted_speedups(const Comparison& comparison, size_t i) {
  const Column& column = comparison.columns[i];
  const Column& baseline = comparison.columns[comparison.baselines.of_column[i]];
  const auto ours = comparison.predictions.find(column.runs.front().name);
  const auto theirs = comparison.predictions.find(baseline.runs.front().name);
  SpeedupCurve curve;
  if (ours == comparison.predictions.end() || theirs == comparison.predictions.end() ||
      !agree(column, baseline, {"bandwidth"}))
    return curve;
  for (const auto& [rate, seconds] : ours->second) {
    if (theirs->second.contains(rate)) curve.emplace_back(rate, theirs->second.at(rate) / seconds);
  }
  return curve;
}

double megabits(double bytes_per_second) { return bytes_per_second * 8 / 1e6; }

std::string faint_line(const std::string& path, const char* colour) {
  return fmt::format(
      R"(<path class="predicted" d="M{}" fill="none" stroke="{}" stroke-width="4" stroke-opacity=".25" stroke-linejoin="round"/>)",
      path, colour);
}

/// A series gets its predicted curve, or failing that a line through its spots.
void draw_curves(Chart& chart, const Spots& spots, const Comparison& comparison, const Axis& across) {
  std::map<size_t, Spots> by_style;
  for (const Spot& spot : spots) by_style[spot.series.style].push_back(spot);
  for (const auto& [style, own] : by_style) {
    std::string path;
    for (const auto& [rate, ratio] : predicted_speedups(comparison, own.front().series.column)) {
      if (across.holds(megabits(rate)))
        path += fmt::format("{:.1f} {:.1f} ", chart.x(megabits(rate)), chart.y(ratio));
    }
    if (!path.empty()) {
      chart.add(faint_line(path, Style(style).colour));
      continue;
    }
    for (const Spot& spot : own) path += fmt::format("{:.1f} {:.1f} ", chart.x(spot.x), chart.y(spot.y));
    chart.add(fmt::format(R"(<path d="M{}" {}/>)", path, Style(style).stroke()));
  }
}

}  // namespace

Plot accuracy_by_bytes(const Comparison& comparison, const Facets& facets) {
  Panels panels(facets.on_any_link(), [&](const Series& series) {
    const Column& column = comparison.columns[series.column];
    const double bytes = mean_of_epochs(column, &EpochResult::bytes_per_step);
    const std::vector<double> finals =
        of_summarized_runs(column, [](const RunResult& run) { return 100 * final_accuracy(run); });
    return Spot{series,
                bytes,
                mean_of(finals),
                least_of(finals),
                greatest_of(finals),
                fmt::format("{}: {:.2f}%", human_bytes(bytes), mean_of(finals))};
  });
  Plot plot{"accuracy-by-bytes",
            "Final accuracy by traffic",
            {},
            {{"the best at so few bytes", fmt::format(R"(<path d="M-10 0h20" {}/>)", kFrontier)}},
            legend_of(facets)};
  for (const auto& panel : panels.all) {
    for (const Spot& spot : panel.second) panels.ys.insert(panels.ys.end(), {spot.low, spot.high});
  }
  const auto round_bytes = [](double bytes) {
    std::string text = human_bytes(std::round(bytes));
    return text.find(".0") == std::string::npos ? text : text.erase(text.find(".0"), 2);
  };
  for (const auto& [title, spots] : panels.all) {
    Chart& chart = plot.panels.emplace_back(title);
    chart.add_axes(Axis("bytes a step, both ways, all workers", least_of(panels.xs), greatest_of(panels.xs),
                        Axis::Scale::logarithmic, round_bytes),
                   Axis("validation accuracy, %", least_of(panels.ys), greatest_of(panels.ys)));
    draw_frontier(chart, spots);
    draw_spots(chart, spots, comparison);
  }
  return plot;
}

Plot speedup_by_bandwidth(const Comparison& comparison, const Facets& facets) {
  const Section& summary = comparison.sections.back();
  const Row* speedups = summary.find("speedup");
  if (speedups == nullptr ||
      std::count(comparison.variables.begin(), comparison.variables.end(), "bandwidth") == 0)
    return {};
  Panels panels(facets.across_bandwidths(), [&](const Series& series) {
    const size_t i = series.column;
    const std::string rate = comparison.columns[i].option("bandwidth");
    const Cell& cell = speedups->cells[i];
    return Spot{series,
                rate.empty() || !(cell.value > 0) ? NAN : megabits(parse_bandwidth("bandwidth", rate)),
                cell.value,
                summary.find("speedup_low")->cells[i].value,
                summary.find("speedup_high")->cells[i].value,
                cell.text,
                has_projected_times(comparison.columns[i])};
  });
  if (panels.all.empty()) return {};
  const Axis across("each host's link, Mbit/s", least_of(panels.xs), greatest_of(panels.xs),
                    Axis::Scale::logarithmic);
  Plot plot{.name = "speedup-by-bandwidth", .title = "Speed-up by bandwidth", .legend = legend_of(facets)};
  bool is_predicted = false;
  bool is_projected = false;
  std::map<size_t, double> differences;  // By style.
  for (const auto& panel : panels.all) {
    for (const Spot& spot : panel.second) {
      is_projected = is_projected || spot.is_hollow;
      differences[spot.series.style] = summary.find("difference")->cells[spot.series.column].value;
      for (const auto& [rate, ratio] : predicted_speedups(comparison, spot.series.column)) {
        if (across.holds(megabits(rate))) panels.ys.push_back(ratio);
        is_predicted = true;
      }
    }
  }
  for (const auto& [title, spots] : panels.all) {
    Chart& chart = plot.panels.emplace_back(title);
    chart.add_axes(across, Axis("times as fast as the baseline", least_of(panels.ys), greatest_of(panels.ys),
                                Axis::Scale::ratio));
    draw_curves(chart, spots, comparison, across);
    draw_spots(chart, spots, comparison);
  }
  // A series has one accuracy unless there are several panels, so the legend can say what its speed costs.
  for (const auto& [style, points] : differences) {
    if (panels.all.size() == 1 && std::isfinite(points))
      plot.legend[style].name += fmt::format(": {:+.1f} points", points);
  }
  if (is_predicted) plot.marks.push_back({"explain's prediction", faint_line("-10 0h20", "#222")});
  if (is_projected) plot.marks.push_back({"projected", R"(<circle r="3.6" fill="#fff" stroke="#222"/>)"});
  return plot;
}

}  // namespace trainctl
