#include "lib/training/train/automatic_codec.h"

#include <set>

#include "lib/base/text/units.h"
#include "lib/distributed/comm/measure_link.h"
#include "lib/training/config/choice.h"
#include "lib/training/train/step_costs.h"

namespace trainctl {
namespace {

constexpr double kSecondsForAChoice = 0.5;
/// Two short probes of one link may differ by less than this.
constexpr double kOtherLinkFactor = 4;

}  // namespace

Choice choose_compression(const Settings& given, const Facts& facts, const JobSite& site) {
  const std::vector<Settings> safe = safe_settings(site.config);
  const std::optional<Link> emulated = site.config.link.emulated();
  if (site.roster.has_one_host && !emulated)
    return {safe.front(), "all workers are on one host, where no codec pays"};
  if (safe.size() == 1) return {safe.front(), "no codec is known to be safe for this run"};

  const Link link = emulated ? *emulated : measure_link(site.group, Care::quick);
  CostRequest request{.latency = emulated ? 0 : link.latency, .seconds_of_steps = kSecondsForAChoice};
  for (const Settings& flags : safe)
    request.candidates.push_back(with_choice(given, facts, flags).compression);
  const StepCosts costs = measure_step_costs(site, request);
  std::vector<double> seconds;
  for (const StepCost& cost : costs.of_candidates) seconds.push_back(predict_step(cost, link));
  const auto index =
      load<size_t>(site.group.broadcast(packed(site.group.is_root() ? gentlest_near_fastest(seconds) : 0)));
  if (!site.group.is_root()) return {safe.at(index)};
  const std::string on_the_link =
      fmt::format("on links of {}, an uncompressed step should take {}",
                  human_bandwidth(link.bytes_per_second), human_seconds(seconds.front()));
  return {safe[index], index == 0 ? on_the_link + ", and no safe codec gains 5%"
                                  : fmt::format("{}, and with these flags {}", on_the_link,
                                                human_seconds(seconds[index]))};
}

std::optional<std::string> changed_link(const Json& saved_system, const Json& system) {
  const auto rate_between_hosts = [](const Json& of) {
    const bool has_one_host = of.value("hosts", std::set<std::string>()).size() <= 1;
    return has_one_host ? HUGE_VAL
                        : std::min(kFastestGlancedRate,
                                   of.value(Json::json_pointer("/link/bits_per_s"), HUGE_VAL) / 8);
  };
  const double then = rate_between_hosts(saved_system);
  const double now = rate_between_hosts(system);
  if (std::max(then, now) <= kOtherLinkFactor * std::min(then, now)) return std::nullopt;
  const auto words = [](double rate) {
    return std::isinf(rate) ? "on one host" : "on links of " + human_bandwidth(rate);
  };
  return fmt::format(
      "this run was {} and is now {}. It keeps what --gc-type auto chose then, and only a new run chooses "
      "again",
      words(then), words(now));
}

}  // namespace trainctl
