#include "lib/dist/launcher.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/core/error.h"
#include "lib/core/files.h"
#include "lib/core/signals.h"
#include "lib/core/stopwatch.h"
#include "lib/core/text.h"

namespace trainctl {
namespace {

constexpr int kCouldNotExecute = 127;

/// mpirun kills its ranks within a second of SIGINT, too soon to finish a step, so it gets a session of its
/// own, out of the terminal's reach. It still ends if this process is killed.
pid_t spawn(const std::vector<std::string>& command) {
  std::vector<char*> argv;
  argv.reserve(command.size() + 1);
  for (const std::string& word : command) argv.push_back(const_cast<char*>(word.c_str()));
  argv.push_back(nullptr);
  const pid_t parent = ::getpid();
  const pid_t child = ::fork();
  if (child < 0) fail("cannot start mpirun: out of processes or memory");
  if (child > 0) return child;

  ::setsid();
  ::prctl(PR_SET_PDEATHSIG, SIGTERM);
  sigset_t none;
  sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  ::dup2(::open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  if (::getppid() == parent) ::execvp(argv[0], argv.data());
  ::_exit(kCouldNotExecute);
}

}  // namespace

int terminal_width() {
  if (const char* inherited = std::getenv(kTerminalWidthVariable))
    return parse_number<int>(inherited).value_or(0);
  winsize size{};
  if (::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0) return 0;
  return size.ws_col > 0 ? size.ws_col : 80;
}

std::vector<std::string> mpirun_command(const LaunchPlan& plan, const std::string& executable) {
  // Binding would pin each of two ranks to a single core. Ranks report their own errors, so mpirun keeps
  // quiet.
  std::vector<std::string> command{"mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none",
                                   "--quiet"};
  const auto add_ranks = [&](int count, const std::string& host) {
    command.insert(command.end(), {"-n", std::to_string(count)});
    if (!host.empty()) command.insert(command.end(), {"--host", host});
    command.insert(command.end(),
                   {"-x", fmt::format("{}={}", kTerminalWidthVariable, terminal_width()), executable});
    command.insert(command.end(), plan.arguments.begin(), plan.arguments.end());
  };
  if (plan.hosts.empty()) add_ranks(plan.ranks, "");
  for (size_t rank = 0; rank < plan.hosts.size(); ++rank) {
    if (rank > 0) command.emplace_back(":");
    add_ranks(1, plan.hosts[rank]);
  }
  return command;
}

int launch_ranks(const LaunchPlan& plan) {
  const BlockedSignals signals{SIGINT, SIGTERM, SIGUSR1, SIGCHLD};
  const pid_t mpirun = spawn(mpirun_command(plan, fs::read_symlink("/proc/self/exe")));
  int interruption = 0;
  int status = 0;
  while (::waitpid(mpirun, &status, WNOHANG) == 0) {
    const int signal = signals.take(1);
    if (signal == 0 || signal == SIGCHLD) continue;
    ::kill(mpirun, interruption == 0 ? SIGUSR1 : SIGTERM);
    interruption = signal;
  }
  const bool succeeded = WIFEXITED(status) && WEXITSTATUS(status) == 0;
  if (interruption != 0 && !succeeded) return kExitSignalBase + interruption;
  if (WIFSIGNALED(status)) fail("mpirun was killed by signal {}", WTERMSIG(status));
  if (WEXITSTATUS(status) == kCouldNotExecute)
    fail("cannot run mpirun. Install Open MPI (openmpi-bin) and put it on the PATH");
  return WEXITSTATUS(status);
}

}  // namespace trainctl
