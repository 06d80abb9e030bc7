#include "lib/training/launch/supervisor.h"

#include <fmt/ranges.h>

#include "lib/base/core/stopwatch.h"
#include "lib/base/os/machine.h"
#include "lib/base/text/terminal.h"
#include "lib/base/text/text.h"
#include "lib/base/text/units.h"
#include "lib/distributed/comm/host.h"
#include "lib/distributed/comm/mpi_transport.h"
#include "lib/training/config/recorded.h"
#include "lib/training/launch/hostfile.h"
#include "lib/training/launch/probe.h"
#include "lib/training/record/record.h"
#include "lib/training/record/resume.h"
#include "lib/training/record/run_folder.h"

namespace trainctl {
namespace {

/// A host that refuses at once, as while it boots, would else use up all restarts in a moment.
constexpr double kSecondsBetweenSearches = 5;

/// The first host is this one.
std::vector<HostReport> call_hosts(LaunchPlan plan, std::vector<std::string> hosts, Launcher& launcher) {
  hosts = distinct(hosts);
  plan.arguments = {"doctor", std::string(kProbeFlag) + "=host"};
  std::vector<HostReport> reports = probe_hosts(plan, {hosts.begin() + 1, hosts.end()}, launcher);
  reports.push_back({hosts.front(), HostReport::Stage::answered, "", describe_host()});
  return reports;
}

/// The first problem in full, and the names of the other hosts that have one; or "".
std::string problems_of(const std::vector<HostReport>& reports, const std::vector<std::string>& needed) {
  std::string first;
  std::vector<std::string> others;
  for (const HostReport& report : reports) {
    if (report.has_answered() || std::ranges::count(needed, report.host) == 0) continue;
    if (first.empty()) {
      first = report.problem;
    } else {
      others.push_back(report.host);
    }
  }
  return others.empty()
             ? first
             : fmt::format("{}. `trainctl doctor -H` says what stops {} too", first, fmt::join(others, ", "));
}

/// Starts a job, and starts it again from its last save on the hosts that it can then have.
class Supervisor {
 public:
  explicit Supervisor(const Settings& typed)
      : typed_(typed),
        whole_(with_saved_run(typed)),
        config_(resolve(whole_)),
        full_(launch_plan(config_.layout, config_.launch, "train", typed)),
        folder_(config_.output.folder) {
    if (const auto crowding = crowding_of(full_)) refuse("{}", *crowding);
    if (!config_.output.resume) RunFolder::check_unused(folder_);
    if (const std::optional<int> fewest = config_.launch.min_workers) {
      check_fewest(*fewest);
      spares_ = spare_slots(read_hostfile(config_.launch.hostfile), full_.hosts, is_this_host);
    }
  }

  int run() {
    LaunchPlan plan = full_;
    if (const std::string problem = find_hosts(plan); !problem.empty()) refuse("{}", problem);
    // A restart has to know the folder, so it is chosen here.
    const bool chooses_folder = folder_.empty();
    if (chooses_folder) folder_ = RunFolder::create(config_).path();
    for (bool is_first = true;; is_first = false) {
      using End = LaunchOutcome::End;
      plan.arguments = arguments_for(plan, is_first);
      const auto [end, status, cause] = launch(plan);
      std::error_code holds_a_run;
      if (end == End::refused && chooses_folder) fs::remove(folder_, holds_a_run);
      if (end == End::finished || end == End::refused) return status;
      record_sudden_end(folder_, end == End::interrupted ? "interrupted" : "failed", cause);
      last_hosts_ = plan.hosts;
      if (end != End::failed || !prepare_restart(plan)) return status;
    }
  }

 private:
  bool has_save() const { return !folder_.empty() && fs::exists(folder_ / kResumeFile); }
  int workers_of(const LaunchPlan& plan) const { return plan.ranks - config_.layout.servers; }

  /// Whatever mpirun's status, a run whose record does not say so has not finished.
  LaunchOutcome launch(const LaunchPlan& plan) {
    LaunchOutcome outcome = launcher_.run(plan);
    const std::string cause = "the ranks ended before the run did";
    if (outcome.end != LaunchOutcome::End::finished || !record_sudden_end(folder_, "failed", cause))
      return outcome;
    print_error(cause);
    return {LaunchOutcome::End::failed, kExitFailure, cause};
  }

  void check_fewest(int fewest) const {
    if (fewest > config_.layout.workers)
      refuse("--min-workers {} is more than the {} of -n. Lower it", fewest, config_.layout.workers);
    if (config_.compression.is_automatic && fewest == 1 && config_.layout.servers == 0)
      refuse("--min-workers 1 is too few: a codec that --gc-type auto chooses needs two workers. Raise it");
    Settings smallest =
        overlaid(whole_, {{"num-workers", {std::to_string(fewest)}},
                          {"global-batch-size", {std::to_string(config_.layout.global_batch)}}});
    smallest.erase("shares");
    if (!has(smallest, "bn-group")) mark_inherited(smallest, "bn-group");
    smallest["bn-group"] = {std::to_string(config_.layout.bn_group)};
    try {
      resolve(smallest);
    } catch (const Error& error) {
      refuse("--min-workers {} is too few: {}", fewest, error.what());
    }
  }

  /// Places the plan's ranks, or returns why it cannot.
  std::string find_hosts(LaunchPlan& plan) {
    if (full_.hosts.empty()) return "";
    plan.search_seconds = 0;
    const ScopedTimer timer(plan.search_seconds);
    // Only a save knows the global batch that fewer workers are to keep.
    const bool may_leave_out = config_.launch.min_workers && has_save();
    std::vector<std::string> hosts = full_.hosts;
    if (may_leave_out) hosts.insert(hosts.end(), spares_.begin(), spares_.end());
    const std::vector<HostReport> reports = call_hosts(full_, hosts, launcher_);
    std::string problem = problems_of(reports, full_.hosts);
    if (!problem.empty() && !may_leave_out) return problem;
    std::set<std::string> lost;
    for (const HostReport& report : reports) {
      if (!report.has_answered()) lost.insert(report.host);
    }
    plan.hosts = without_hosts(full_.hosts, config_.layout.servers, spares_, lost);
    plan.ranks = static_cast<int>(plan.hosts.size());
    if (may_leave_out && workers_of(plan) < *config_.launch.min_workers)
      return fmt::format("the hosts that answer have {}, below --min-workers: {}",
                         counted(workers_of(plan), "worker"), problem);
    if (!problem.empty()) {
      print_note(problem);
      tell(fmt::format("going on with {}, without {}\n", counted(workers_of(plan), "worker"),
                       fmt::join(lost, ", ")));
    }
    return choose_subnets(plan, reports);
  }

  /// A search that finds too few hosts uses up a restart too.
  bool prepare_restart(LaunchPlan& plan) {
    while (restarts_ < config_.launch.max_restarts) {
      tell(fmt::format("restart {} of {}\n", ++restarts_, config_.launch.max_restarts));
      const std::string problem = find_hosts(plan);
      if (problem.empty()) return true;
      print_error(problem);
      if (restarts_ < config_.launch.max_restarts)
        launcher_.pause(std::max(0.0, kSecondsBetweenSearches - plan.search_seconds));
    }
    return false;
  }

  std::vector<std::string> arguments_for(const LaunchPlan& plan, bool is_first) const {
    Settings settings = typed_;
    if (has_save() && (!is_first || plan.hosts != full_.hosts)) settings = resuming_on(plan);
    settings["output-dir"] = {folder_.string()};
    std::vector<std::string> arguments = arguments_of(settings);
    arguments.insert(arguments.begin(), "train");
    return arguments;
  }

  /// The whole layout, since typing any of it starts a new one. The global batch is the save's.
  Settings resuming_on(const LaunchPlan& plan) const {
    Settings settings = whole_;
    settings["resume"] = {"1"};
    if (plan.ranks == 0 && !config_.layout.balances) return settings;
    const Json record = read_saved_run(folder_).record;
    const bool is_as_saved = plan.hosts == last_hosts_ &&
                             (plan.ranks == 0 || record.at("config").at("num-workers") == workers_of(plan));
    if (plan.hosts != full_.hosts) {
      for (const char* key : {"batch-size", "device-batch-size", "shares"}) settings.erase(key);
      settings["num-workers"] = {std::to_string(workers_of(plan))};
    }
    if (const std::vector<int> shares = shares_in(record); is_as_saved && !shares.empty()) {
      if (!is_typed(settings, "shares")) mark_inherited(settings, "shares");
      settings["shares"] = {to_text(shares)};
    }
    return settings;
  }

  Settings typed_;
  Settings whole_;  // With those of the saved run.
  RunConfig config_;
  LaunchPlan full_;
  fs::path folder_;
  std::vector<std::string> spares_, last_hosts_;
  int restarts_ = 0;
  Launcher launcher_;
};

}  // namespace

Settings with_saved_run(const Settings& typed) {
  const OutputConfig output = as_given(typed).output;
  return output.resume ? resumed(read_saved_run(output.folder).record, typed) : typed;
}

LaunchPlan launch_plan(const Layout& layout, const LaunchConfig& launch, const std::string& command,
                       const Settings& typed) {
  LaunchPlan plan{
      .net_interface = launch.net_interface, .arguments = arguments_of(typed), .timeout = launch.timeout};
  plan.arguments.insert(plan.arguments.begin(), command);
  if (!layout.is_distributed()) return plan;
  mpi_version();  // Refuses in a build without MPI.
  plan.ranks = layout.servers + layout.workers;
  if (!launch.hostfile.empty())
    plan.hosts = place_ranks(read_hostfile(launch.hostfile), layout.servers, layout.workers, is_this_host);
  if (!launch.sealing.key_file.empty()) secret_of(launch.sealing);  // Refuses a bad file.
  plan.needs_key = launch.sealing.is_on && launch.sealing.key_file.empty();
  if (!launch.net_interface.empty()) check_net_interface(launch.net_interface);
  for (const std::string& words : launch.mpirun_arguments) {
    for (const std::string& word : split(words, " ")) plan.mpirun_arguments.push_back(word);
  }
  std::erase(plan.mpirun_arguments, "");
  return plan;
}

std::optional<std::string> crowding_of(const LaunchPlan& plan) {
  if (!plan.hosts.empty() || !stays_on_this_host(plan)) return std::nullopt;
  const int most = std::max(kMostRanksOnOneHost, 2 * core_pool().cores);
  if (plan.ranks <= most) return std::nullopt;
  return fmt::format(
      "-n and -s come to {} ranks, past the limit of {} for this host alone. Lower them, or add -H",
      plan.ranks, most);
}

void check_hosts(LaunchPlan& plan, Launcher& launcher) {
  if (plan.hosts.empty()) return;
  const std::vector<HostReport> reports = call_hosts(plan, plan.hosts, launcher);
  if (const std::string problem = problems_of(reports, plan.hosts); !problem.empty()) refuse("{}", problem);
  if (const std::string problem = choose_subnets(plan, reports); !problem.empty()) refuse("{}", problem);
}

int supervise(const Settings& typed) { return Supervisor(typed).run(); }

}  // namespace trainctl
