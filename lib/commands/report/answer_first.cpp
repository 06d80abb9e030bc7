#include "lib/commands/report/answer_first.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "lib/base/text/units.h"
#include "lib/commands/report/run_figures.h"
#include "lib/commands/report/variables.h"
#include "lib/training/config/choice.h"

namespace trainctl {
namespace {

/// Below this share of the time a codec has too little to save, and a speed-up is the machine's own
/// unevenness.
constexpr double kLeastNetworkShare = 0.1;

bool is_compressed(const Column& column) {
  return column.is_described() && column.option("gc-type") != "none";
}

bool has_ranks_on_one_host(const Column& column) {
  return column.option("kv-store").starts_with("dist") && column.runs.front().hosts == 1;
}

std::string place_of(const Column& column) {
  const std::string bandwidth = column.option("bandwidth");
  if (!bandwidth.empty()) return "at " + human_bandwidth(parse_bandwidth("a run's bandwidth", bandwidth));
  return column.runs.front().hosts > 1 ? "on this network" : "here";
}

class Answerer {
 public:
  Answerer(const Comparison& comparison, const std::vector<Standing>& standings)
      : comparison_(comparison),
        columns_(comparison.columns),
        standings_(standings),
        link_(of_the_link(comparison.variables)) {}

  std::vector<std::string> by_link() {
    Variables others = comparison_.variables;
    std::erase_if(others, is_of_compression);
    std::vector<std::string> lines;
    if (others != link_) return lines;
    for (const BaselineGroup& group : comparison_.baselines.groups) {
      std::vector<size_t> codecs = group.members;
      std::erase_if(codecs, [&](size_t i) {
        return !is_compressed(columns_[i]) || !agree(columns_[i], columns_[group.baseline], link_) ||
               !std::isfinite(standings_[i].speedup.value);
      });
      if (is_compressed(columns_[group.baseline]) || codecs.empty()) continue;
      if (const std::string line = on_link(group.baseline, codecs); !line.empty()) lines.push_back(line);
    }
    if (!lines.empty()) lines.push_back(next_step());
    return lines;
  }

  std::vector<std::string> in_general() const {
    std::vector<size_t> rivals;
    for (size_t i = 0; i < columns_.size(); ++i) {
      if (standings_[i].accuracy) rivals.push_back(i);
    }
    if (rivals.empty()) return {};
    const size_t fastest =
        std::ranges::max(rivals, {}, [&](size_t i) { return std::fmax(0, standings_[i].speedup.value); });
    const size_t best =
        std::ranges::max(rivals, {}, [&](size_t i) { return standings_[i].accuracy->points(); });
    const auto baseline = [&](size_t i) { return comparison_.name_of(comparison_.baselines.of_column[i]); };
    const auto account = [&](size_t i) {
      const std::string speed = standings_[i].speed_clause(baseline(i));
      return fmt::format("{} {}{}.", comparison_.name_of(i),
                         speed.empty() ? "" : speed + basis_of_speed(i) + ". It ",
                         standings_[i].accuracy->clause(baseline(i)));
    };
    std::vector<std::string> lines;
    const bool has_faster = fastest != best && standings_[fastest].speedup.low > 1;
    if (has_faster) lines.push_back("Fastest against its baseline: " + account(fastest));
    lines.push_back((rivals.size() > 1 ? "Most accurate against its baseline: " : "") + account(best));
    if (std::ranges::any_of(columns_, has_ranks_on_one_host))
      lines.emplace_back(
          "All ranks of a run shared one host, so the times do not show what more hosts would give.");
    return lines;
  }

 private:
  std::string short_name(size_t i) const {
    return comparison_.labels.shown(name_without(columns_[i].name, link_));
  }

  /// What a reader must know before quoting a speed-up.
  std::string basis_of_speed(size_t i) const {
    const Column &own = columns_[i], &baseline = columns_[comparison_.baselines.of_column[i]];
    return fmt::format(
        "{}{}", own.option("bandwidth") == baseline.option("bandwidth") ? "" : ", on another link",
        has_projected_times(own) || has_projected_times(baseline) ? ", by projected times" : "");
  }

  /// A codec that is known to cost accuracy is the answer only if every codec does.
  size_t best_of(std::vector<size_t> codecs) const {
    const auto costs = [&](size_t i) {
      return standings_[i].accuracy && standings_[i].accuracy->word() == std::string("worse");
    };
    if (!std::ranges::all_of(codecs, costs)) std::erase_if(codecs, costs);
    return std::ranges::max(codecs, {}, [&](size_t i) { return standings_[i].speedup.value; });
  }

  std::string on_link(size_t baseline, const std::vector<size_t>& codecs) {
    const Column& plain = columns_[baseline];
    const double share = mean_of_epochs(plain, &EpochResult::network_seconds) /
                         mean_of_epochs(plain, &EpochResult::wall_seconds);
    if (!std::isfinite(share)) return "";
    const size_t best = best_of(codecs);
    const Standing& standing = standings_[best];
    const std::string waiting =
        fmt::format("{:.0f}% of the uncompressed run's time went to the network", 100 * share);
    std::string line;
    if (share < kLeastNetworkShare) {
      const bool lacks_network = plain.option("bandwidth").empty() && plain.runs.front().hosts <= 1;
      line = fmt::format("Compression did not pay {}: {}only {}.", place_of(plain),
                         lacks_network ? "all ranks shared one host, so " : "", waiting);
    } else {
      const Ratio& gain = standing.speedup;
      has_paid_ = has_paid_ || gain.low > 1;
      line = fmt::format("Compression {} {}: {}, and {} was {:.2f} times as fast{}.",
                         gain.value <= 1 ? "did not pay"
                         : gain.low > 1  ? "paid"
                                         : "may have paid",
                         place_of(plain), waiting, short_name(best), gain.value, basis_of_speed(best));
    }
    // A link changes no weight, so each codec's accuracy is told once.
    if (!standing.accuracy || !told_.insert(short_name(best)).second) return line;
    return fmt::format("{} {} {}.", line, short_name(best), standing.accuracy->clause(short_name(baseline)));
  }

  std::string next_step() const {
    const bool is_emulated =
        std::ranges::any_of(columns_, [](const Column& c) { return !c.option("bandwidth").empty(); });
    const std::string caution = is_emulated && std::ranges::any_of(columns_, has_ranks_on_one_host)
                                    ? "All ranks shared one host, and the links were emulated. "
                                    : "";
    return caution + (has_paid_ ? "Next, `trainctl explain -H HOSTS` predicts the gain on your own network, "
                                  "and --gc-type auto takes it."
                                : "Next, `trainctl explain --bandwidth 10mbit,100mbit,1gbit` with this job's "
                                  "flags shows how slow a link "
                                  "must be for compression to pay.");
  }

  const Comparison& comparison_;
  const std::vector<Column>& columns_;
  const std::vector<Standing>& standings_;
  Variables link_;
  std::set<std::string> told_;
  bool has_paid_ = false;
};

}  // namespace

std::string Standing::speed_clause(const std::string& baseline) const {
  if (!std::isfinite(speedup.value)) return "";
  if (speedup.is_noise()) return "is not measurably faster or slower than " + baseline;
  return speedup.value >= 1 ? fmt::format("is {:.2f} times as fast as {}", speedup.value, baseline)
                            : fmt::format("takes {:.2f} times as long as {}", 1 / speedup.value, baseline);
}

std::vector<std::string> answer_of(const Comparison& comparison, const std::vector<Standing>& standings) {
  Answerer answerer(comparison, standings);
  const std::vector<std::string> lines = answerer.by_link();
  return lines.empty() ? answerer.in_general() : lines;
}

}  // namespace trainctl
