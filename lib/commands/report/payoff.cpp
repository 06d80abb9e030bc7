#include "lib/commands/report/payoff.h"

#include <fmt/core.h>

#include <algorithm>

#include "lib/base/text/units.h"
#include "lib/commands/report/run_figures.h"
#include "lib/training/config/choice.h"

namespace trainctl {
namespace {

/// Below this share of the time a codec has too little to save, and a speed-up is the machine's own
/// unevenness.
constexpr double kLeastNetworkShare = 0.1;

bool is_compressed(const Column& column) {
  return column.is_described() && column.option("gc-type") != "none";
}

std::string place_of(const Column& column) {
  const std::string bandwidth = column.option("bandwidth");
  return bandwidth.empty() ? "without an emulated link"
                           : "at " + human_bandwidth(parse_bandwidth("a run's bandwidth", bandwidth));
}

}  // namespace

std::vector<std::string> payoff_sentences(const Comparison& comparison, const std::vector<Ratio>& speedups) {
  const std::vector<Column>& columns = comparison.columns;
  const Variables link = of_the_link(comparison.variables);
  Variables others = comparison.variables;
  std::erase_if(others, is_of_compression);
  if (link != Variables{"bandwidth"} || others != link) return {};
  std::vector<std::string> sentences;
  for (const BaselineGroup& group : comparison.baselines.groups) {
    const Column& baseline = columns[group.baseline];
    std::vector<size_t> codecs = group.members;
    std::erase_if(codecs, [&](size_t i) {
      return !is_compressed(columns[i]) || !agree(columns[i], baseline, link) ||
             !std::isfinite(speedups[i].value);
    });
    const double share = mean_of_epochs(baseline, &EpochResult::network_seconds) /
                         mean_of_epochs(baseline, &EpochResult::wall_seconds);
    if (is_compressed(baseline) || codecs.empty() || !std::isfinite(share)) continue;
    const size_t fastest = std::ranges::max(codecs, {}, [&](size_t i) { return speedups[i].value; });
    const Ratio& gain = speedups[fastest];
    const std::string waiting =
        fmt::format("{:.0f}% of the uncompressed run's time went to the network", 100 * share);
    if (share < kLeastNetworkShare) {
      sentences.push_back(fmt::format("Compression did not pay {}: only {}.", place_of(baseline), waiting));
      continue;
    }
    const char* verdict = gain.value <= 1 ? "did not pay" : gain.low > 1 ? "paid" : "may have paid";
    sentences.push_back(fmt::format("Compression {} {}: {}, and {} was {:.2f} times as fast.", verdict,
                                    place_of(baseline), waiting, name_without(columns[fastest].name, link),
                                    gain.value));
  }
  return sentences;
}

}  // namespace trainctl
