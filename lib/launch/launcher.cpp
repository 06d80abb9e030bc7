#include "lib/launch/launcher.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "lib/comm/host.h"
#include "lib/core/error.h"
#include "lib/core/stopwatch.h"
#include "lib/launch/job_output.h"
#include "lib/os/child.h"
#include "lib/os/descendants.h"
#include "lib/os/files.h"
#include "lib/text/terminal.h"

namespace trainctl {
namespace {

constexpr const char* kLaunchedVariable = "TRAINCTL_LAUNCHED";
constexpr double kSecondsToEnd = 3;

std::vector<std::string> command_of(const LaunchPlan& plan) {
  std::vector<std::string> rank{own_executable()};
  rank.insert(rank.end(), plan.arguments.begin(), plan.arguments.end());
  if (plan.ranks == 0) return rank;

  std::vector<std::string> command{"mpirun", "--allow-run-as-root", "--oversubscribe"};
  command.insert(command.end(), plan.mpirun_arguments.begin(), plan.mpirun_arguments.end());
  // By default mpirun would pin each of two ranks to a single core.
  if (std::none_of(command.begin(), command.end(),
                   [](const std::string& word) { return word.ends_with("-bind-to"); }))
    command.insert(command.end(), {"--bind-to", "none"});
  for (const char* parameter : {"btl_tcp_if_include", "oob_tcp_if_include"}) {
    if (!plan.net_interface.empty()) command.insert(command.end(), {"--mca", parameter, plan.net_interface});
  }
  const auto add_ranks = [&](int count, const std::string& host) {
    command.insert(command.end(),
                   {"-n", std::to_string(count), "-x", kTerminalWidthVariable, "-x", kLaunchedVariable});
    if (!host.empty()) command.insert(command.end(), {"--host", host});
    command.insert(command.end(), rank.begin(), rank.end());
  };
  if (plan.hosts.empty()) add_ranks(plan.ranks, "");
  for (size_t index = 0; index < plan.hosts.size(); ++index) {
    if (index > 0) command.emplace_back(":");
    add_ranks(1, plan.hosts[index]);
  }
  return command;
}

/// Passes on what has arrived, waiting a moment for it. False if nothing has.
bool relay(int from, JobOutput& output) {
  pollfd readable{from, POLLIN, 0};
  std::array<char, 4096> text{};
  const ssize_t count = ::poll(&readable, 1, 20) > 0 ? ::read(from, text.data(), text.size()) : 0;
  if (count > 0) tell(output.feed({text.data(), static_cast<size_t>(count)}));
  return count > 0;
}

/// Ranks watch each other by heartbeats. This watches mpirun, without which they can neither end nor be
/// heard.
class Watchdog {
 public:
  Watchdog(int pid, double timeout) : pid_(pid), seconds_between_looks_(timeout / (kLooks + 1)) {}

  bool finds_it_frozen() {
    if (since_look_.seconds() < seconds_between_looks_) return false;
    since_look_.restart();
    bad_looks_ = is_inattentive(pid_) ? bad_looks_ + 1 : 0;
    return bad_looks_ == kLooks;
  }

 private:
  static constexpr int kLooks = 8;

  int pid_;
  double seconds_between_looks_;
  int bad_looks_ = 0;
  Stopwatch since_look_;
};

}  // namespace

Starter started_by() {
  if (std::getenv(kLaunchedVariable) != nullptr) return Starter::launcher;
  return launched_rank() ? Starter::mpi : Starter::user;
}

int exit_status_for(const std::exception& error) {
  const int status = exit_status_of(error);
  return status == kExitFinal && started_by() != Starter::launcher ? kExitFailure : status;
}

LaunchOutcome Launcher::run(const LaunchPlan& plan) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail("cannot make a pipe: too many open files");
  const Descriptor reader(ends[0]);
  const Descriptor writer(ends[1]);
  const Descendants descendants;
  // mpirun kills its ranks within a second of SIGINT, too soon to finish a step, so the terminal must not
  // reach it.
  Child job({command_of(plan),
             {{kTerminalWidthVariable, std::to_string(terminal_width())},
              {kLaunchedVariable, "1"},
              // Open MPI 4 would cut each host's name at its first dot.
              {"OMPI_MCA_orte_keep_fqdn_hostnames", "1"}},
             plan.standard_output,
             writer.get()});

  JobOutput output;
  Watchdog watchdog(job.pid(), plan.timeout);
  bool froze = false;
  std::optional<Stopwatch> since_told_to_end;
  while (!job.poll()) {
    relay(reader.get(), output);
    using Request = StopSignals::Request;
    const Request request = signals_.next();
    if (request == Request::suspend) suspend_with([&](int signal) { job.signal(signal); });
    if (request == Request::stop) job.signal(SIGUSR1);
    if (request == Request::end_now && !since_told_to_end) {
      job.signal(SIGTERM);
      since_told_to_end.emplace();
    }
    froze = froze || (plan.ranks > 0 && watchdog.finds_it_frozen());
    if (froze || (since_told_to_end && since_told_to_end->seconds() > kSecondsToEnd)) job.signal(SIGKILL);
  }
  const auto [status, killer] = *job.poll();
  if (killer != 0) descendants.kill_all();
  while (relay(reader.get(), output)) {
  }
  tell(output.finish());

  const int interruption = signals_.signal();
  if (status == 0) return {};
  using End = LaunchOutcome::End;
  if (interruption != 0) {
    if ((status == kExitFailure || status == kExitFinal) && !output.cause().empty())
      return {End::failed_for_good, kExitFailure, output.cause()};
    return {End::interrupted, kExitSignalBase + interruption, output.cause()};
  }
  if (!output.cause().empty()) {
    if (status == kExitUsage) return {End::refused, kExitUsage, output.cause()};
    return {status == kExitFinal ? End::failed_for_good : End::failed, kExitFailure, output.cause()};
  }
  // The ranks themselves were asked to stop, and did.
  if (is_status_of_a_stop(status)) return {End::interrupted, status, ""};
  if (status == kCouldNotExecute)
    fail("cannot run mpirun. Install Open MPI (openmpi-bin) and put it on the PATH");
  const char* child = plan.ranks > 0 ? "mpirun" : "the training process";
  std::string cause = killer != 0 ? fmt::format("{} was killed by signal {}", child, killer)
                                  : fmt::format("{} failed with status {}", child, status);
  if (froze) cause = fmt::format("mpirun has been frozen for {:g} s, so the job was ended", plan.timeout);
  print_error(cause);
  return {End::failed, kExitFailure, cause};
}

}  // namespace trainctl
