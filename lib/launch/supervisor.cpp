#include "lib/launch/supervisor.h"

#include "lib/comm/host.h"
#include "lib/comm/mpi_transport.h"
#include "lib/launch/hostfile.h"
#include "lib/launch/launcher.h"
#include "lib/os/machine.h"
#include "lib/run/record.h"
#include "lib/run/resume.h"
#include "lib/run/run_folder.h"
#include "lib/text/terminal.h"
#include "lib/text/text.h"

namespace trainctl {

// mpirun looks through the whole command line for its own options and for ":", so each flag is one word.
std::vector<std::string> command_arguments(const std::string& command, const TrainOptions& typed) {
  std::vector<std::string> arguments{command};
  for (const auto& [flag, value] : typed.given) {
    arguments.push_back(value.empty() ? flag : flag + "=" + value);
    if (value.empty()) arguments.emplace_back();
  }
  return arguments;
}

LaunchPlan launch_plan(TrainOptions o, const std::string& command, const TrainOptions& typed) {
  resolve_layout(o, std::nullopt);
  LaunchPlan plan{.net_interface = o.net_interface, .arguments = command_arguments(command, typed)};
  if (!o.is_distributed()) return plan;
  mpi_version();  // Refuses in a build without MPI.
  plan.ranks = *o.num_servers + *o.num_workers;
  if (!o.hostfile.empty())
    plan.hosts = place_ranks(read_hostfile(o.hostfile), *o.num_servers, *o.num_workers, is_this_host);
  if (!o.net_interface.empty()) check_net_interface(o.net_interface);
  for (const std::string& words : o.mpirun_args) {
    for (const std::string& word : split(words, " ")) plan.mpirun_arguments.push_back(word);
  }
  std::erase(plan.mpirun_arguments, "");
  return plan;
}

std::optional<std::string> crowding_of(const LaunchPlan& plan) {
  // mpirun finds other hosts in a scheduler's allocation, or in arguments of its own.
  const auto allocations = {"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "PE_HOSTFILE"};
  if (!plan.hosts.empty() || !plan.mpirun_arguments.empty() ||
      std::any_of(allocations.begin(), allocations.end(),
                  [](const char* name) { return std::getenv(name) != nullptr; }))
    return std::nullopt;
  const int most = std::max(kMostRanksOnOneHost, 2 * core_pool().cores);
  if (plan.ranks <= most) return std::nullopt;
  return fmt::format(
      "-n and -s come to {} ranks, past the limit of {} for this host alone. Lower them, or add -H",
      plan.ranks, most);
}

TrainOptions preview_options(TrainOptions typed) {
  if (typed.resume) adopt_saved_options(typed, read_saved_run(typed.output_dir).record.at("config"));
  resolve_flags(typed);
  return typed;
}

int supervise(const TrainOptions& typed) {
  const TrainOptions options = preview_options(typed);
  LaunchPlan plan = launch_plan(options, "train", typed);
  if (const auto crowding = crowding_of(plan)) refuse("{}", *crowding);
  // A restart has to know the folder, so it is chosen here.
  const fs::path folder =
      typed.output_dir.empty() ? RunFolder::create(options).path() : fs::path(typed.output_dir);
  plan.arguments.push_back("--output-dir=" + folder.string());
  if (!typed.resume) RunFolder::check_unused(folder);

  Launcher launcher;
  for (int restarts = 0;; ++restarts) {
    const LaunchOutcome outcome = launcher.run(plan);
    std::error_code holds_a_run;
    if (outcome.status == kExitUsage && typed.output_dir.empty()) fs::remove(folder, holds_a_run);
    if (outcome.status == 0 || outcome.status == kExitUsage) return outcome.status;
    record_sudden_end(folder, outcome.status == kExitFailure ? "failed" : "interrupted", outcome.cause);
    // A run that diverged would do so again, and one that lost its output has finished.
    if (outcome.status != kExitFailure || outcome.interrupted || restarts == typed.max_restarts ||
        outcome.cause.starts_with(kDiverged) || outcome.cause.starts_with(kOutputLost))
      return outcome.status;
    fmt::print(stderr, "restart {} of {}\n", restarts + 1, typed.max_restarts);
    if (fs::exists(folder / kResumeFile)) plan.arguments.emplace_back("--resume");
  }
}

}  // namespace trainctl
