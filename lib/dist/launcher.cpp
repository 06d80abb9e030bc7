#include "lib/dist/launcher.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "lib/core/error.h"
#include "lib/core/files.h"
#include "lib/core/stopwatch.h"
#include "lib/core/text.h"
#include "lib/dist/job_output.h"

namespace trainctl {
namespace {

/// The job's standard error is a pipe, so it is told of ours.
constexpr const char* kTerminalWidthVariable = "TRAINCTL_TERMINAL_WIDTH";
constexpr int kCouldNotExecute = 127;

std::vector<std::string> command_of(const LaunchPlan& plan) {
  std::vector<std::string> rank{fs::read_symlink("/proc/self/exe")};
  rank.insert(rank.end(), plan.arguments.begin(), plan.arguments.end());
  if (plan.ranks == 0) return rank;

  std::vector<std::string> command{"mpirun", "--allow-run-as-root", "--oversubscribe"};
  command.insert(command.end(), plan.mpirun_arguments.begin(), plan.mpirun_arguments.end());
  // By default mpirun would pin each of two ranks to a single core.
  if (std::count(command.begin(), command.end(), "--bind-to") == 0)
    command.insert(command.end(), {"--bind-to", "none"});
  for (const char* parameter : {"btl_tcp_if_include", "oob_tcp_if_include"}) {
    if (!plan.net_interface.empty()) command.insert(command.end(), {"--mca", parameter, plan.net_interface});
  }
  const auto add_ranks = [&](int count, const std::string& host) {
    command.insert(command.end(), {"-n", std::to_string(count), "-x", kTerminalWidthVariable});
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

/// mpirun kills its ranks within a second of SIGINT, too soon to finish a step, so it gets a session of its
/// own, out of the terminal's reach.
pid_t spawn(const std::vector<std::string>& command, int standard_error) {
  std::vector<char*> argv;
  argv.reserve(command.size() + 1);
  for (const std::string& word : command) argv.push_back(const_cast<char*>(word.c_str()));
  argv.push_back(nullptr);
  const std::string width = std::to_string(terminal_width());
  const pid_t parent = ::getpid();
  const pid_t child = ::fork();
  if (child < 0) fail("cannot start {}: out of processes or memory", command.front());
  if (child > 0) return child;

  ::setsid();
  ::prctl(PR_SET_PDEATHSIG, SIGTERM);
  ::setenv(kTerminalWidthVariable, width.c_str(), 1);
  // If this process is killed, the job must outlive its broken pipe for long enough to clean up.
  ::signal(SIGPIPE, SIG_IGN);
  sigset_t none;
  sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  ::dup2(::open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  ::dup2(standard_error, STDERR_FILENO);
  if (::getppid() == parent) ::execvp(argv[0], argv.data());
  ::_exit(kCouldNotExecute);
}

/// Passes on what has arrived, waiting a moment for it. False if nothing has.
bool relay(int from, JobOutput& output) {
  pollfd readable{from, POLLIN, 0};
  std::array<char, 4096> text{};
  const ssize_t count = ::poll(&readable, 1, 20) > 0 ? ::read(from, text.data(), text.size()) : 0;
  if (count > 0) std::fputs(output.feed({text.data(), static_cast<size_t>(count)}).c_str(), stderr);
  return count > 0;
}

}  // namespace

bool is_supervised() { return std::getenv(kTerminalWidthVariable) != nullptr; }

int terminal_width() {
  if (is_supervised()) return parse_number<int>(std::getenv(kTerminalWidthVariable)).value_or(0);
  winsize size{};
  if (::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0) return 0;
  return size.ws_col > 0 ? size.ws_col : 80;
}

LaunchOutcome Launcher::run(const LaunchPlan& plan) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail("cannot make a pipe: too many open files");
  const Descriptor reader(ends[0]);
  const Descriptor writer(ends[1]);
  const pid_t job = spawn(command_of(plan), writer.get());

  JobOutput output;
  int interruption = 0;
  Stopwatch since_interruption;
  int raw = 0;
  while (::waitpid(job, &raw, WNOHANG) == 0) {
    relay(reader.get(), output);
    const int signal = signals_.take();
    if (signal == 0 || (interruption != 0 && since_interruption.seconds() < kSameRequestSeconds)) continue;
    ::kill(job, interruption == 0 ? SIGUSR1 : SIGTERM);
    interruption = signal;
    since_interruption.restart();
  }
  while (relay(reader.get(), output)) {
  }
  std::fputs(output.finish().c_str(), stderr);

  const int status = WIFEXITED(raw) ? WEXITSTATUS(raw) : kExitFailure;
  if (status == 0) return {};
  if (interruption != 0) {
    const bool failed = status == kExitFailure && !output.cause().empty();
    return {failed ? kExitFailure : kExitSignalBase + interruption, output.cause(), true};
  }
  if (!output.cause().empty()) return {status == kExitUsage ? kExitUsage : kExitFailure, output.cause()};
  // The ranks themselves were asked to stop, and did.
  if (status == kExitSignalBase + SIGINT || status == kExitSignalBase + SIGTERM ||
      status == kExitSignalBase + SIGUSR1)
    return {status, ""};
  if (status == kCouldNotExecute)
    fail("cannot run mpirun. Install Open MPI (openmpi-bin) and put it on the PATH");
  const char* child = plan.ranks > 0 ? "mpirun" : "the training process";
  const std::string cause = WIFSIGNALED(raw) ? fmt::format("{} was killed by signal {}", child, WTERMSIG(raw))
                                             : fmt::format("{} failed with status {}", child, status);
  fmt::print(stderr, "{}{}\n", kErrorPrefix, cause);
  return {kExitFailure, cause};
}

}  // namespace trainctl
