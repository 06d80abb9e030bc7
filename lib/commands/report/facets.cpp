#include "lib/commands/report/facets.h"

#include <algorithm>
#include <set>

#include "lib/commands/report/chart.h"
#include "lib/commands/report/run_figures.h"
#include "lib/training/config/options.h"

namespace trainctl {
namespace {

/// As many as there are colours.
constexpr size_t kMostInAPanel = 7;

size_t count_names(const std::vector<Column>& columns, const Variables& dropped) {
  std::set<std::string> names;
  for (const Column& column : columns) names.insert(name_without(column.name, dropped));
  return names.size();
}

bool is_in_every_name(const std::vector<Column>& columns, const std::string& key) {
  return std::all_of(columns.begin(), columns.end(), [&](const Column& column) {
    const Variables keys = keys_in(column.name);
    return std::count(keys.begin(), keys.end(), key) > 0;
  });
}

/// On another link, a run differs if --gc-type auto chose otherwise, if other state travelled in its
/// saves, or if the run is asynchronous.
bool learn_alike(const Column& a, const Column& b) {
  constexpr double kUnseenChange = 0.05;
  const auto differ = [&](double EpochResult::*figure, double share) {
    return std::abs(mean_of_epochs(a, figure) - mean_of_epochs(b, figure)) >
           share * mean_of_epochs(a, figure);
  };
  return !differ(&EpochResult::val_accuracy, 0) && !differ(&EpochResult::bytes_per_step, kUnseenChange);
}

}  // namespace

Facets::Facets(const Comparison& comparison) : comparison_(comparison) {
  const std::vector<Column>& columns = comparison.columns;
  if (!is_only_the_link(comparison.variables)) keys_ = of_the_link(comparison.variables);
  // The first word is the subject, which stays in the legend.
  const Variables named = keys_in(columns.front().name);
  for (auto key = named.rbegin(); key != named.rend() && count_names(columns, keys_) > kMostInAPanel; ++key) {
    if (is_in_every_name(columns, *key) && !columns.front().name.starts_with(*key + '=') &&
        std::count(keys_.begin(), keys_.end(), *key) == 0)
      keys_.push_back(*key);
  }
  for (size_t i = 0; i < columns.size(); ++i) {
    const std::string rest = name_without(columns[i].name, keys_);
    const std::string name = comparison.labels.shown_as_part(columns[i].name, rest);
    const auto style = static_cast<size_t>(std::find(names_.begin(), names_.end(), name) - names_.begin());
    if (style == Style::kCount) {
      leaves_some_out_ = true;
      continue;
    }
    if (style == names_.size()) names_.push_back(name);
    series_.push_back({i, style});
  }
}

std::vector<Facet> Facets::split_by(const Variables& keys, bool drops_repeats) const {
  std::vector<Facet> facets;
  for (const Series& one : series_) {
    const std::string title = comparison_.labels.shown(words_for(comparison_.columns[one.column], keys));
    auto facet = std::find_if(facets.begin(), facets.end(), [&](const Facet& f) { return f.title == title; });
    if (facet == facets.end()) facet = facets.insert(facet, {title, {}});
    const auto is_the_same = [&](const Series& other) { return other.style == one.style; };
    if (!drops_repeats || std::none_of(facet->series.begin(), facet->series.end(), is_the_same))
      facet->series.push_back(one);
  }
  return facets;
}

std::vector<Facet> Facets::on_any_link() const {
  Variables keys = keys_;
  std::erase_if(keys, [](const std::string& key) { return meaning_of(key).is_of_the_link; });
  const std::vector<Facet> merged = split_by(keys, false);
  for (const Facet& facet : merged) {
    std::map<size_t, const Column*> first_of_style;
    for (const Series& one : facet.series) {
      const Column& column = comparison_.columns[one.column];
      if (!learn_alike(*first_of_style.try_emplace(one.style, &column).first->second, column)) return all();
    }
  }
  return split_by(keys, true);
}

std::vector<Facet> Facets::across_bandwidths() const {
  Variables keys = keys_;
  std::erase(keys, "bandwidth");
  return split_by(keys, false);
}

}  // namespace trainctl
