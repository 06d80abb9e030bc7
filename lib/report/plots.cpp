#include "lib/report/plots.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <span>

#include "lib/report/chart.h"
#include "lib/report/statistics.h"
#include "lib/text/units.h"

namespace trainctl {
namespace {

using Figure = double EpochResult::*;
using Shown = std::span<const Column>;

constexpr size_t kMostPoints = 400;
constexpr size_t kMostMarkers = 12;
constexpr size_t kMostProbes = 50;

struct Point {
  size_t epoch;
  double x;
  double mean, low, high;  ///< Over seeds.
};
using Curve = std::vector<Point>;

struct Quantity {
  Figure figure;
  const char* title;
  const char* unit;
  double scale;
  int decimals;

  std::string text(const Point& point) const {
    const std::string mean = fmt::format("{:.{}f}{}", point.mean, decimals, scale == 1 ? "" : "%");
    return point.low == point.high
               ? mean
               : fmt::format("{0} ({1:.{3}f} to {2:.{3}f})", mean, point.low, point.high, decimals);
  }
};
constexpr Quantity kAccuracy{&EpochResult::val_accuracy, "Validation accuracy", "%", 100, 2};
constexpr Quantity kTrainLoss{&EpochResult::train_loss, "Training loss", "cross-entropy", 1, 4};
constexpr Quantity kValLoss{&EpochResult::val_loss, "Validation loss", "cross-entropy", 1, 4};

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
  double elapsed = 0;
  size_t epochs = 0;
  for (const RunResult& run : column.runs) epochs = std::max(epochs, run.epochs.size());
  for (size_t epoch = 1; epoch <= epochs; ++epoch) {
    elapsed += mean_of(across_seeds(column, epoch, &EpochResult::seconds));
    if (!is_kept(epoch - 1, longest, kMostPoints) && epoch != epochs) continue;
    const std::vector<double> values = across_seeds(column, epoch, quantity.figure, quantity.scale);
    const double x = by_time ? elapsed : static_cast<double>(epoch);
    if (!values.empty() && std::isfinite(x))
      curve.push_back({epoch, x, mean_of(values), least_of(values), greatest_of(values)});
  }
  return curve;
}

void add_series_legend(Chart& chart, Shown columns, const std::vector<Curve>& curves, bool with_lines) {
  std::vector<std::string> names;
  std::vector<Style> styles;
  for (size_t i = 0; i < columns.size(); ++i) {
    if (curves[i].empty()) continue;
    names.push_back(columns[i].name);
    styles.emplace_back(i);
  }
  chart.add_legend(names, [&](size_t i, double x, double y) {
    return (with_lines ? fmt::format(R"(<path d="M{} {}h20" {}/>)", x - 10, y, styles[i].stroke()) : "") +
           styles[i].marker(x, y);
  });
}

std::string path_of(const Chart& chart, const Curve& curve, double Point::*height) {
  std::string path;
  for (const Point& point : curve)
    path += fmt::format("{:.1f} {:.1f} ", chart.x(point.x), chart.y(point.*height));
  return path;
}

void draw_curves(Chart& chart, const std::vector<Curve>& curves) {
  for (size_t i = 0; i < curves.size(); ++i) {
    const Curve& curve = curves[i];
    if (std::all_of(curve.begin(), curve.end(), [](const Point& p) { return p.low == p.high; })) continue;
    chart.add(fmt::format(R"(<path class="band" d="M{}{}z" fill="{}" fill-opacity=".15"/>)",
                          path_of(chart, curve, &Point::low),
                          path_of(chart, {curve.rbegin(), curve.rend()}, &Point::high), Style(i).colour));
  }
  for (size_t i = 0; i < curves.size(); ++i) {
    const Curve& curve = curves[i];
    if (curve.empty()) continue;
    chart.add(fmt::format(R"(<path d="M{}" {}/>)", path_of(chart, curve, &Point::mean), Style(i).stroke()));
    for (size_t p = 0; p < curve.size(); ++p) {
      // On a long curve markers are few, and staggered so that they do not hide each other.
      if (curve.size() <= kMostMarkers || is_kept((p + 7 * i) % curve.size(), curve.size(), kMostMarkers / 2))
        chart.add(Style(i).marker(chart.x(curve[p].x), chart.y(curve[p].mean)));
    }
  }
}

std::string probe_at(const Chart& chart, const Point& point) {
  return fmt::format(R"(<circle class="probe" cx="{:.1f}" cy="{:.1f}" r="7"/>)", chart.x(point.x),
                     chart.y(point.mean));
}

/// A strip for each epoch, which tells every column's value there.
void add_epoch_probes(Chart& chart, Shown columns, const std::vector<Curve>& curves,
                      const Quantity& quantity) {
  std::map<size_t, std::vector<std::string>> by_epoch;
  for (size_t i = 0; i < curves.size(); ++i) {
    for (const Point& point : curves[i]) {
      auto& lines = by_epoch.try_emplace(point.epoch, 1, fmt::format("epoch {}", point.epoch)).first->second;
      lines.push_back(fmt::format("{}: {}", columns[i].name, quantity.text(point)));
    }
  }
  const double half = (Chart::kRight - Chart::kLeft) / static_cast<double>(by_epoch.size() + 1) / 2;
  for (const auto& [epoch, lines] : by_epoch) {
    const double x = chart.x(static_cast<double>(epoch));
    const double left = std::max(Chart::kLeft, x - half);
    chart.add(
        with_tooltip(fmt::format(R"(<rect class="probe" x="{:.1f}" y="{}" width="{:.1f}" height="{}"/>)",
                                 left, chart.plot_top(), std::min(Chart::kWidth, x + half) - left,
                                 chart.plot_bottom() - chart.plot_top()),
                     lines));
  }
}

struct Extent {
  std::vector<double> xs, ys;

  explicit Extent(const std::vector<Curve>& curves) {
    for (const Curve& curve : curves) {
      for (const Point& point : curve) {
        xs.push_back(point.x);
        ys.insert(ys.end(), {point.low, point.high});
      }
    }
  }
};

std::string line_plot(Shown columns, const Quantity& quantity, bool by_time) {
  size_t longest = 1;
  for (const Column& column : columns) {
    for (const RunResult& run : column.runs) longest = std::max(longest, run.epochs.size());
  }
  std::vector<Curve> curves;
  for (const Column& column : columns) curves.push_back(curve_of(column, quantity, by_time, longest));
  const Extent extent(curves);
  if (extent.xs.empty()) return "";
  const double last = greatest_of(extent.xs);
  const auto [unit, unit_name] = last > 18000 ? std::pair{3600.0, "hours"}
                                 : last > 600 ? std::pair{60.0, "minutes"}
                                              : std::pair{1.0, "seconds"};
  for (Curve& curve : curves) {
    for (Point& point : curve) point.x /= by_time ? unit : 1;
  }
  Chart chart(fmt::format("{} by {}", quantity.title, by_time ? "training time" : "epoch"));
  chart.add_axes(by_time ? Axis(unit_name, 0, last / unit)
                         : Axis("epoch", last > 1 ? least_of(extent.xs) : 1, last, Axis::Scale::whole),
                 Axis(quantity.unit, least_of(extent.ys), greatest_of(extent.ys)));
  draw_curves(chart, curves);
  if (!by_time) add_epoch_probes(chart, columns, curves, quantity);
  for (size_t i = 0; by_time && i < curves.size(); ++i) {
    for (size_t p = 0; p < curves[i].size(); ++p) {
      const Point& point = curves[i][p];
      if (!is_kept(p, curves[i].size(), kMostProbes)) continue;
      chart.add(with_tooltip(probe_at(chart, point),
                             {columns[i].name, fmt::format("epoch {}, after {:.1f} {}: {}", point.epoch,
                                                           point.x, unit_name, quantity.text(point))}));
    }
  }
  add_series_legend(chart, columns, curves, true);
  return chart.svg();
}

std::vector<double> of_summarized_runs(const Column& column,
                                       const std::function<double(const RunResult&)>& figure) {
  std::vector<double> values;
  for (const RunResult* run : summarized_runs(column)) {
    if (const double value = figure(*run); std::isfinite(value)) values.push_back(value);
  }
  return values;
}

double mean_of_epochs(const Column& column, Figure figure) {
  return mean_of(
      of_summarized_runs(column, [&](const RunResult& run) { return mean_of(series_of(run, figure)); }));
}

std::string time_plot(Shown columns) {
  constexpr std::array kParts{&EpochResult::compute_seconds, &EpochResult::wait_seconds,
                              &EpochResult::codec_seconds, &EpochResult::data_seconds};
  // Not the columns' colours, which mean something else in the other plots.
  constexpr std::array kFills{"#bbbbbb", "#332288", "#ddcc77", "#44aa99"};
  const std::vector<std::string> part_names{"compute", "waiting for others", "codec", "data"};
  std::vector<std::pair<std::string, std::array<double, kParts.size()>>> bars;
  double longest = 0;
  for (const Column& column : columns) {
    std::array<double, kParts.size()> seconds{};
    for (size_t part = 0; part < kParts.size(); ++part) seconds[part] = mean_of_epochs(column, kParts[part]);
    const double total = std::reduce(seconds.begin(), seconds.end());
    if (!(total > 0)) continue;
    longest = std::max(longest, total);
    bars.emplace_back(column.name, seconds);
  }
  if (bars.empty()) return "";
  Chart chart("Where an epoch's time went");
  for (const auto& [name, seconds] : bars) {
    const double top = chart.extend(40);
    chart.add_text(4, top + 13, name);
    double left = 4;
    for (size_t part = 0; part < kParts.size(); ++part) {
      const double width = std::max(0.0, seconds[part]) / longest * (Chart::kWidth - 70);
      chart.add(with_tooltip(fmt::format(R"(<rect x="{:.1f}" y="{}" width="{:.1f}" height="16" fill="{}"/>)",
                                         left, top + 18, width, kFills[part]),
                             {name, fmt::format("{}: {}", part_names[part], human_seconds(seconds[part]))}));
      left += width;
    }
    chart.add_text(left + 6, top + 30, human_seconds(std::reduce(seconds.begin(), seconds.end())));
  }
  chart.extend(6);
  chart.add_legend(part_names, [&](size_t part, double x, double y) {
    return fmt::format(R"(<rect x="{}" y="{}" width="16" height="10" fill="{}"/>)", x - 8, y - 5,
                       kFills[part]);
  });
  return chart.svg();
}

std::string bytes_plot(Shown columns) {
  std::vector<Curve> points(columns.size());
  for (size_t i = 0; i < columns.size(); ++i) {
    const double bytes = mean_of_epochs(columns[i], &EpochResult::bytes_per_step);
    const std::vector<double> finals = of_summarized_runs(columns[i], [](const RunResult& run) {
      return 100 * run.at(last_epoch(run), &EpochResult::val_accuracy);
    });
    if (bytes > 0 && !finals.empty())
      points[i] = {{0, bytes, mean_of(finals), least_of(finals), greatest_of(finals)}};
  }
  const Extent extent(points);
  if (extent.xs.empty()) return "";
  Chart chart("Final accuracy by traffic");
  const auto round_bytes = [](double bytes) {
    std::string text = human_bytes(std::round(bytes));
    return text.find(".0") == std::string::npos ? text : text.erase(text.find(".0"), 2);
  };
  chart.add_axes(Axis("bytes a step, both ways, all workers", least_of(extent.xs), greatest_of(extent.xs),
                      Axis::Scale::logarithmic, round_bytes),
                 Axis("validation accuracy, %", least_of(extent.ys), greatest_of(extent.ys)));
  for (size_t i = 0; i < points.size(); ++i) {
    for (const Point& point : points[i]) {
      const double x = chart.x(point.x);
      chart.add(fmt::format(R"(<path d="M{:.1f} {:.1f}V{:.1f}" {}/>)", x, chart.y(point.low),
                            chart.y(point.high), Style(i).stroke()));
      chart.add(Style(i).marker(x, chart.y(point.mean)));
      chart.add(with_tooltip(
          probe_at(chart, point),
          {columns[i].name, fmt::format("{}: {}", human_bytes(point.x), kAccuracy.text(point))}));
    }
  }
  add_series_legend(chart, columns, points, false);
  return chart.svg();
}

}  // namespace

std::vector<Plot> plots_of(const Comparison& comparison) {
  const Shown columns = Shown(comparison.columns).first(std::min(comparison.columns.size(), Style::kCount));
  std::vector<Plot> plots{{"accuracy-by-epoch", line_plot(columns, kAccuracy, false)},
                          {"accuracy-by-time", line_plot(columns, kAccuracy, true)},
                          {"training-loss", line_plot(columns, kTrainLoss, false)},
                          {"validation-loss", line_plot(columns, kValLoss, false)},
                          {"time", time_plot(columns)},
                          {"accuracy-by-bytes", bytes_plot(columns)}};
  std::erase_if(plots, [](const Plot& plot) { return plot.svg.empty(); });
  return plots;
}

}  // namespace trainctl
