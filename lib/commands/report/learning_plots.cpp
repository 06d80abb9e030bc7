#include "lib/commands/report/learning_plots.h"

#include <fmt/format.h>

#include <algorithm>

#include "lib/commands/report/run_figures.h"
#include "lib/commands/report/statistics.h"

namespace trainctl {
namespace {

using Figure = double EpochResult::*;

constexpr size_t kMostPoints = 400;
constexpr size_t kMostMarkers = 12;
constexpr size_t kMostProbes = 50;

struct Point {
  size_t epoch;
  double x;
  double mean, low, high;  ///< Over seeds.
};
using Curve = std::vector<Point>;
struct Line {
  std::string name;
  Style style;
  Curve curve;
};
using Lines = std::vector<Line>;

struct Quantity {
  Figure figure;
  const char* title;
  const char* axis;
  double scale;
  int decimals;

  std::string text(const Point& point) const {
    const std::string mean = fmt::format("{:.{}f}{}", point.mean, decimals, scale == 1 ? "" : "%");
    return point.low == point.high
               ? mean
               : fmt::format("{0} ({1:.{3}f} to {2:.{3}f})", mean, point.low, point.high, decimals);
  }
};
constexpr Quantity kAccuracy{&EpochResult::val_accuracy, "Validation accuracy", "validation accuracy, %", 100,
                             2};
constexpr Quantity kTrainLoss{&EpochResult::train_loss, "Training loss", "training loss (cross-entropy)", 1,
                              4};
constexpr Quantity kValLoss{&EpochResult::val_loss, "Validation loss", "validation loss (cross-entropy)", 1,
                            4};

/// Whether to keep the i-th of `count`, so that about `most` are kept, the last among them.
bool is_kept(size_t i, size_t count, size_t most) {
  return (count - 1 - i) % ((count + most - 1) / most) == 0;
}

std::vector<double> across_seeds(const Column& column, size_t epoch, Figure figure, double scale = 1) {
  std::vector<double> values;
  for (const RunResult& run : column.runs) {
    if (const double value = scale * run.at(epoch, figure); std::isfinite(value)) values.push_back(value);
  }
  return values;
}

Curve curve_of(const Column& column, const Quantity& quantity, bool by_time, size_t longest) {
  Curve curve;
  double elapsed = mean_of(of_summarized_runs(column, std::mem_fn(&RunResult::startup_seconds)));
  size_t epochs = 0;
  for (const RunResult& run : column.runs) epochs = std::max(epochs, run.epochs.size());
  for (size_t epoch = 1; epoch <= epochs; ++epoch) {
    elapsed += mean_of(across_seeds(column, epoch, &EpochResult::wall_seconds));
    if (!is_kept(epoch - 1, longest, kMostPoints) && epoch != epochs) continue;
    const std::vector<double> values = across_seeds(column, epoch, quantity.figure, quantity.scale);
    const double x = by_time ? elapsed : static_cast<double>(epoch);
    if (!values.empty() && std::isfinite(x))
      curve.push_back({epoch, x, mean_of(values), least_of(values), greatest_of(values)});
  }
  return curve;
}

std::string path_of(const Chart& chart, const Curve& curve, double Point::*height) {
  std::string path;
  for (const Point& point : curve)
    path += fmt::format("{:.1f} {:.1f} ", chart.x(point.x), chart.y(point.*height));
  return path;
}

void draw_lines(Chart& chart, const Lines& lines) {
  for (const auto& [name, style, curve] : lines) {
    if (std::all_of(curve.begin(), curve.end(), [](const Point& p) { return p.low == p.high; })) continue;
    chart.add(fmt::format(R"(<path class="band" d="M{}{}z" fill="{}" fill-opacity=".15"/>)",
                          path_of(chart, curve, &Point::low),
                          path_of(chart, {curve.rbegin(), curve.rend()}, &Point::high), style.colour));
  }
  for (const auto& [name, style, curve] : lines) {
    chart.add(fmt::format(R"(<path d="M{}" {}/>)", path_of(chart, curve, &Point::mean), style.stroke()));
    for (size_t p = 0; p < curve.size(); ++p) {
      // On a long curve markers are few, and staggered so that they do not hide each other.
      if (curve.size() <= kMostMarkers ||
          is_kept((p + 7 * style.index) % curve.size(), curve.size(), kMostMarkers / 2))
        chart.add(style.marker(chart.x(curve[p].x), chart.y(curve[p].mean)));
    }
  }
}

/// A strip for each epoch, which tells every column's value there.
void add_epoch_probes(Chart& chart, const Lines& lines, const Quantity& quantity) {
  std::map<size_t, std::vector<std::string>> by_epoch;
  for (const Line& line : lines) {
    for (const Point& point : line.curve) {
      auto& texts = by_epoch.try_emplace(point.epoch, 1, fmt::format("epoch {}", point.epoch)).first->second;
      texts.push_back(fmt::format("{}: {}", line.name, quantity.text(point)));
    }
  }
  const double half = (Chart::kRight - Chart::kLeft) / static_cast<double>(by_epoch.size() + 1) / 2;
  for (const auto& [epoch, texts] : by_epoch) {
    const double x = chart.x(static_cast<double>(epoch));
    const double left = std::max(Chart::kLeft, x - half);
    chart.add(
        with_tooltip(fmt::format(R"(<rect class="probe" x="{:.1f}" y="{}" width="{:.1f}" height="{}"/>)",
                                 left, chart.plot_top(), std::min(Chart::kWidth, x + half) - left,
                                 chart.plot_bottom() - chart.plot_top()),
                     texts));
  }
}

Chart by_epoch(const std::string& title, const Lines& lines, const Quantity& quantity, const Axis& up) {
  double first = HUGE_VAL;
  double last = 0;
  for (const Line& line : lines) {
    first = std::min(first, line.curve.front().x);
    last = std::max(last, line.curve.back().x);
  }
  Chart chart(title);
  chart.add_axes(Axis("epoch", first, last, Axis::Scale::whole), up);
  draw_lines(chart, lines);
  add_epoch_probes(chart, lines, quantity);
  return chart;
}

Chart by_time(const std::string& title, Lines lines, const Quantity& quantity, const Axis& up) {
  double last = 0;
  for (const Line& line : lines) last = std::max(last, line.curve.back().x);
  const auto [unit, unit_name] = last > 18000 ? std::pair{3600.0, "hours"}
                                 : last > 600 ? std::pair{60.0, "minutes"}
                                              : std::pair{1.0, "seconds"};
  for (Line& line : lines) {
    for (Point& point : line.curve) point.x /= unit;
  }
  Chart chart(title);
  chart.add_axes(Axis(fmt::format("training time, {}", unit_name), 0, last / unit), up);
  draw_lines(chart, lines);
  for (const auto& [name, style, curve] : lines) {
    for (size_t p = 0; p < curve.size(); ++p) {
      const Point& point = curve[p];
      if (!is_kept(p, curve.size(), kMostProbes)) continue;
      chart.add_probe(point.x, point.mean,
                      {name, fmt::format("epoch {}, after {:.1f} {}: {}", point.epoch, point.x, unit_name,
                                         quantity.text(point))});
    }
  }
  return chart;
}

Plot line_plot(const char* name, const Comparison& comparison, const Facets& facets, const Quantity& quantity,
               bool is_by_time) {
  size_t longest = 1;
  for (const Column& column : comparison.columns) {
    for (const RunResult& run : column.runs) longest = std::max(longest, run.epochs.size());
  }
  std::vector<std::pair<std::string, Lines>> panels;
  std::vector<double> heights;
  for (const Facet& facet : is_by_time ? facets.all() : facets.on_any_link()) {
    Lines lines;
    for (const Series& series : facet.series) {
      const Column& column = comparison.columns[series.column];
      Curve curve = curve_of(column, quantity, is_by_time, longest);
      for (const Point& point : curve) heights.insert(heights.end(), {point.low, point.high});
      if (!curve.empty())
        lines.push_back({comparison.name_of(series.column), Style(series.style), std::move(curve)});
    }
    if (!lines.empty()) panels.emplace_back(facet.title, std::move(lines));
  }
  Plot plot{.name = name,
            .title = fmt::format("{} by {}", quantity.title, is_by_time ? "training time" : "epoch"),
            .legend = legend_of(facets)};
  if (panels.empty()) return plot;
  const Axis up(quantity.axis, least_of(heights), greatest_of(heights));
  for (const auto& [title, lines] : panels)
    plot.panels.push_back(is_by_time ? by_time(title, lines, quantity, up)
                                     : by_epoch(title, lines, quantity, up));
  return plot;
}

}  // namespace

std::vector<Plot> learning_plots(const Comparison& comparison, const Facets& facets) {
  return {line_plot("accuracy-by-epoch", comparison, facets, kAccuracy, false),
          line_plot("accuracy-by-time", comparison, facets, kAccuracy, true),
          line_plot("training-loss", comparison, facets, kTrainLoss, false),
          line_plot("validation-loss", comparison, facets, kValLoss, false)};
}

}  // namespace trainctl
