#include "lib/training/record/projection.h"

#include <boost/math/distributions/students_t.hpp>
#include <numeric>
#include <set>

#include "lib/training/config/json_settings.h"
#include "lib/training/config/options.h"
#include "lib/training/config/recorded.h"
#include "lib/training/record/record.h"
#include "lib/training/record/run_folder.h"
#include "lib/training/record/run_result.h"

namespace trainctl {
namespace {

double mean_seconds(std::span<const double> seconds) {
  return std::reduce(seconds.begin(), seconds.end()) / static_cast<double>(seconds.size());
}

double deviation_of(std::span<const double> seconds) {
  const double mean = mean_seconds(seconds);
  double squares = 0;
  for (const double value : seconds) squares += (value - mean) * (value - mean);
  return seconds.size() < 2 ? 0 : std::sqrt(squares / static_cast<double>(seconds.size() - 1));
}

std::optional<Link> link_of(const Json& config) {
  const Json flags{{"bandwidth", config.at("bandwidth")}, {"latency", config.at("latency")}};
  return as_given(settings_of(flags, {"its record"})).link.emulated();
}

/// Nearly all of these bytes flow to rank 0, over that rank's one link.
double seconds_between_epochs(const std::optional<Link>& link, double other_bytes) {
  constexpr int kCrossings = 4;  // To rank 0 and back, before validation and after it.
  return link ? link->seconds_for(static_cast<size_t>(other_bytes)) + kCrossings * link->latency : 0;
}

}  // namespace

double margin_of_mean(std::span<const double> seconds) {
  const auto count = static_cast<double>(seconds.size());
  return boost::math::quantile(boost::math::students_t(count - 1), 0.975) * deviation_of(seconds) /
         std::sqrt(count) / mean_seconds(seconds);
}

Projection::Projection(const RunConfig& config, const DataSummary& data) : config_(config) {
  const fs::path path = config.link.project_from;
  const auto refuse_source = [&](const std::string& cause) {
    refuse("--project-from {}: {}. Name a finished run of these same flags on another link", path.string(),
           cause);
  };
  const fs::path file = fs::is_directory(path) ? path / kResultFile : path;
  if (!fs::exists(file)) refuse_source(fmt::format("there is no {}", kResultFile));
  const RunResult run = read_result(file);
  if (run.status != "finished" || run.epochs.empty()) refuse_source("it has not finished");
  if (run.is_projected()) refuse_source("it is itself projected");
  if (run.fingerprint != data.fingerprint) refuse_source("its data differs");
  source_ = read_record(file);
  const Json theirs = config_in(source_);
  const Json ours = config_of(config);
  for (const auto& item : ours.items()) {
    const Meaning meaning = meaning_of(item.key());
    const bool may_differ = meaning.is_of_the_link || meaning.is_incidental() ||
                            meaning.effect == Effect::link || meaning.is_checksummed;
    if (!may_differ && theirs.at(item.key()) != item.value())
      refuse_source(fmt::format("its --{} is {}, not {}", item.key(), as_typed(theirs[item.key()], "unset"),
                                as_typed(item.value(), "unset")));
  }
  if (has_other_plugin(source_, config)) refuse_source("its plugin differs");
  if (has_other_network(source_, config)) refuse_source("its network has changed since");
  if (has_other_weights(source_, config)) refuse_source("its --init-weights differ");
}

double Projection::link_seconds(double pushed, double pulled) const {
  const Layout& l = config_.layout;
  const double bytes = l.servers > 0 ? std::max(pushed, pulled) / std::min(l.servers, l.workers)
                                     : (pushed + pulled) / l.workers;
  const std::optional<Link> link = config_.link.emulated();
  return link ? link->seconds_for(static_cast<size_t>(bytes)) : 0;
}

double Projection::likely_step_seconds() const {
  const Json& last = source_.at("epochs").back();
  const double own = last.at("time_s").get<double>() - last.value("network_s", 0.0);
  const LocalSteps& local = config_.compression.local;
  const auto rounds = static_cast<double>(local.rounds_done(local.steps_per_epoch));
  return (own + link_seconds(last.at("push_bytes"), last.at("pull_bytes")) +
          2 * rounds * config_.link.latency.value_or(0)) /
         last.at("steps").get<double>();
}

TimedEpoch Projection::combined(const std::vector<TimedEpoch>& timings) const {
  TimedEpoch all;
  std::vector<double> seconds, computing;
  for (const TimedEpoch& timing : timings) {
    all.sample.add(timing.sample);
    seconds.push_back(timing.seconds);
  }
  all.seconds = mean_seconds(seconds);
  for (const Json& epoch : source_.at("epochs")) computing.push_back(epoch.at("compute_s"));
  const double computing_now = all.sample.compute_seconds() * all.seconds / all.sample.seconds;
  const double of_the_machine =
      2 * std::hypot(deviation_of(computing), computing_now - mean_seconds(computing));
  all.margin = std::hypot(timings.size() > 1 ? margin_of_mean(seconds) : timings.front().margin,
                          of_the_machine / all.seconds);
  return all;
}

Json Projection::record_from(Json record, const TimedEpoch& timed,
                             const std::function<int64_t(const Traffic&, bool ends_run)>& spared) const {
  for (const char* key : {"status", "best_epoch", "epochs", "fit_s", "warning"}) {
    if (source_.contains(key)) record[key] = source_[key];
  }
  const EpochReport& sample = timed.sample;
  const double scale = timed.seconds / sample.seconds;
  const auto on_the_link = [&](const Json& epoch) {
    return link_seconds(epoch.at("push_bytes"), epoch.at("pull_bytes"));
  };
  // The timed steps are the last epoch's, unless the run stopped early. Top-k sends more in the first ones.
  const double usual = on_the_link(source_.at("epochs").back());
  const std::optional<Link> source_link = link_of(config_in(source_));
  const bool saved_all =
      !source_link && source_.at("system").value("hosts", std::set<std::string>()).size() == 1;
  for (Json& epoch : record["epochs"]) {
    const double extra = std::max(0.0, on_the_link(epoch) - usual);
    if (epoch.contains("wall_s")) {
      const double validating = epoch.at("val_time_s");
      const double saving = epoch["wall_s"].get<double>() - epoch.at("time_s").get<double>() - validating;
      const double other_bytes = epoch.at("other_bytes");
      const Traffic traffic{epoch.at("push_bytes"), epoch.at("pull_bytes")};
      const int64_t fewer =
          saved_all ? spared(traffic, epoch.at("epoch") == config_.optimizer.schedule.epochs) : 0;
      epoch["other_bytes"] = std::max<int64_t>(0, std::llround(other_bytes) - fewer);
      epoch["wall_s"] = timed.seconds + extra + validating +
                        std::max(0.0, saving - seconds_between_epochs(source_link, other_bytes)) +
                        seconds_between_epochs(config_.link.emulated(), epoch["other_bytes"]);
    }
    epoch["time_s"] = timed.seconds + extra;
    epoch["images_per_s"] = epoch.at("train_examples").get<double>() / (timed.seconds + extra);
    epoch["data_s"] = scale * sample.data_seconds;
    epoch["compute_s"] = scale * sample.compute_seconds();
    epoch["codec_s"] = scale * sample.store.codec_seconds;
    epoch["wait_s"] = scale * sample.store.wait_seconds + extra;
    epoch["network_s"] = scale * sample.network_seconds + extra;
  }
  record["projected"] = {
      {"from", config_.link.project_from}, {"steps", sample.steps}, {"margin", timed.margin}};
  return record;
}

}  // namespace trainctl
