#pragma once

#include <functional>
#include <string>
#include <vector>

namespace trainctl {

/// How a series is drawn: Okabe and Ito's colours, and once those are used up, the same with dashes.
struct Style {
  static constexpr size_t kCount = 21;
  explicit Style(size_t index);

  /// Attributes for a line.
  std::string stroke() const;
  /// A marker, whose shape differs with the colour so that print in grey keeps them apart.
  std::string marker(double x, double y, bool is_hollow = false) const;

  size_t index;
  const char* colour;
};

/// Maps figures to positions, with round numbers for ticks.
struct Axis {
  /// A ratio's is logarithmic too, with ticks at 1, 2 and 5.
  enum class Scale { linear, whole, logarithmic, ratio };

  Axis(std::string title, double least, double greatest, Scale scale = Scale::linear,
       const std::function<std::string(double)>& label = {});
  /// From 0 to 1.
  double share(double value) const;
  bool holds(double value) const { return share(value) >= -1e-9 && share(value) <= 1 + 1e-9; }

  std::string title;
  bool logarithmic;
  double low = 0;
  double high = 1;
  std::vector<std::pair<double, std::string>> ticks;
};

struct LegendEntry {
  std::string name;
  /// The markup of a sample, 20 pixels wide, about the origin.
  std::string key;
};

/// An SVG image that is drawn from the top down: a title, a plot or other charts, a legend.
class Chart {
 public:
  static constexpr double kWidth = 420;
  static constexpr double kLeft = 46;
  static constexpr double kRight = kWidth - 18;

  /// The title is drawn above a panel.
  explicit Chart(const std::string& title, double width = kWidth);
  /// For screen readers alone: in a paper, the caption is the title.
  void describe(const std::string& title) { title_ = title; }

  /// Draws the grid. Until the next call, x() and y() are positions in it.
  void add_axes(const Axis& across, const Axis& up);
  double x(double value) const;
  double y(double value) const;
  double plot_top() const { return plot_top_; }
  double plot_bottom() const { return plot_bottom_; }

  void add(const std::string& markup) { body_ += markup; }
  /// Cut short if it would not fit the image.
  void add_text(double x, double y, const std::string& text, const char* anchor = "start");
  /// A spot at these figures, which shows the lines while the pointer is over it.
  void add_probe(double across, double up, const std::vector<std::string>& lines);
  void add_legend(const std::vector<LegendEntry>& entries);
  /// Side by side, as many as fit.
  void add_panels(const std::vector<Chart>& panels);
  /// Takes this much more height, and returns where it starts.
  double extend(double height);

  std::string svg() const;

 private:
  std::string title_, body_;
  std::vector<Axis> axes_;
  double width_;
  double height_ = 0;
  double plot_top_ = 0;
  double plot_bottom_ = 0;
};

/// Markup that shows these lines while the pointer is over it.
std::string with_tooltip(const std::string& markup, const std::vector<std::string>& lines);

}  // namespace trainctl
