#pragma once

#include "lib/commands/report/compare.h"

namespace trainctl {

/// A column as a plot shows it.
struct Series {
  size_t column = 0;
  size_t style = 0;
};

/// One panel of a plot.
struct Facet {
  std::string title;
  std::vector<Series> series;
};

/// Shares out many columns among panels, by the words of their names, so that one short legend serves all.
class Facets {
 public:
  explicit Facets(const Comparison& comparison);

  /// By style.
  const std::vector<std::string>& names() const { return names_; }
  /// Whether there were more names than styles.
  bool leaves_some_out() const { return leaves_some_out_; }

  /// A panel for each link, too.
  std::vector<Facet> all() const { return split_by(keys_, false); }
  /// For accuracy and bytes: each configuration once, or if a link changes them, a panel for each link.
  std::vector<Facet> on_any_link() const;
  /// With the columns of all bandwidths together.
  std::vector<Facet> across_bandwidths() const;

 private:
  std::vector<Facet> split_by(const Variables& keys, bool drops_repeats) const;

  const Comparison& comparison_;
  Variables keys_;
  std::vector<std::string> names_;
  std::vector<Series> series_;
  bool leaves_some_out_ = false;
};

}  // namespace trainctl
