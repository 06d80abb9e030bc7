#include "lib/launch/supervisor.h"

#include "lib/comm/host.h"
#include "lib/comm/mpi_transport.h"
#include "lib/config/recorded.h"
#include "lib/launch/hostfile.h"
#include "lib/launch/launcher.h"
#include "lib/os/machine.h"
#include "lib/run/record.h"
#include "lib/run/resume.h"
#include "lib/run/run_folder.h"
#include "lib/text/terminal.h"
#include "lib/text/text.h"

namespace trainctl {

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
  if (!launch.net_interface.empty()) check_net_interface(launch.net_interface);
  for (const std::string& words : launch.mpirun_arguments) {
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

int supervise(const Settings& typed) {
  const RunConfig config = resolve(with_saved_run(typed));
  LaunchPlan plan = launch_plan(config.layout, config.launch, "train", typed);
  if (const auto crowding = crowding_of(plan)) refuse("{}", *crowding);
  // A restart has to know the folder, so it is chosen here.
  const bool chooses_folder = config.output.folder.empty();
  const fs::path folder = chooses_folder ? RunFolder::create(config).path() : fs::path(config.output.folder);
  plan.arguments.push_back("--output-dir=" + folder.string());
  if (!config.output.resume) RunFolder::check_unused(folder);

  Launcher launcher;
  for (int restarts = 0;; ++restarts) {
    using End = LaunchOutcome::End;
    const auto [end, status, cause] = launcher.run(plan);
    std::error_code holds_a_run;
    if (end == End::refused && chooses_folder) fs::remove(folder, holds_a_run);
    if (end == End::finished || end == End::refused) return status;
    record_sudden_end(folder, end == End::interrupted ? "interrupted" : "failed", cause);
    if (end != End::failed || restarts == config.launch.max_restarts) return status;
    tell(fmt::format("restart {} of {}\n", restarts + 1, config.launch.max_restarts));
    if (fs::exists(folder / kResumeFile)) plan.arguments.emplace_back("--resume");
  }
}

}  // namespace trainctl
