#include "lib/distributed/comm/host.h"

#include <fcntl.h>
#include <net/if.h>
#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <memory>
#include <thread>

#include "lib/base/core/error.h"
#include "lib/base/core/track.h"
#include "lib/base/os/files.h"
#include "lib/base/os/machine.h"
#include "lib/base/text/text.h"

namespace trainctl {
namespace {

std::optional<int> first_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name)) return parse_number<int>(value);
  }
  return std::nullopt;
}

/// A shell from `srun --pty` has a task's variables, and passes them on. The tasks of a later srun have no
/// terminal.
bool is_in_slurm_shell() {
  return std::getenv("SLURM_PTY_PORT") != nullptr &&
         Descriptor(::open("/dev/tty", O_RDONLY | O_CLOEXEC)).get() >= 0;
}

}  // namespace

std::string launch_mark(double seconds_ago) {
  return fmt::format("{},{}", machine_identity(), Track::now() - seconds_ago);
}

std::optional<double> seconds_since_launch() {
  const char* mark = std::getenv(kLaunchedVariable);
  const std::vector<std::string> parts = split(mark != nullptr ? mark : "", ",");
  if (parts.size() != 2 || parts[0] != machine_identity()) return std::nullopt;
  const std::optional<double> began = parse_number<double>(parts[1]);
  return began ? std::optional(Track::now() - *began) : std::nullopt;
}

bool is_this_host(const std::string& name) {
  const std::string host = lower_case(name.substr(name.find('@') + 1));
  if (host == "localhost" || host == lower_case(host_name())) return true;
  const addrinfo hints{.ai_socktype = SOCK_DGRAM};
  addrinfo* found = nullptr;
  if (::getaddrinfo(host.c_str(), nullptr, &hints, &found) != 0) return false;
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> addresses(found, ::freeaddrinfo);
  for (const addrinfo* address = found; address != nullptr; address = address->ai_next) {
    // Only an address of our own can be bound.
    const Descriptor probe(::socket(address->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (probe.get() >= 0 && ::bind(probe.get(), address->ai_addr, address->ai_addrlen) == 0) return true;
  }
  return false;
}

void check_net_interface(const std::string& list) {
  for (const std::string& name : split(list, ",")) {
    if (name.find('/') == std::string::npos && ::if_nametoindex(name.c_str()) == 0) {
      refuse(
          "--net-interface {}: this host has no such interface. Pass one of `ip address`, or a subnet such "
          "as 10.0.0.0/24",
          name);
    }
  }
}

std::optional<int> launched_rank() {
  if (const auto rank = first_variable({"OMPI_COMM_WORLD_RANK"})) return rank;
  const std::optional<int> tasks = first_variable({"PMI_SIZE", "SLURM_STEP_NUM_TASKS"});
  if (tasks == 1 || is_in_slurm_shell()) return std::nullopt;
  return tasks ? first_variable({"PMIX_RANK", "PMI_RANK"}) : first_variable({"PMIX_RANK"});
}

int launched_ranks() {
  if (!launched_rank()) return 1;
  return first_variable({"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}).value_or(1);
}

int unconnected_tasks() {
  return launched_rank() || is_in_slurm_shell() ? 1 : first_variable({"SLURM_STEP_NUM_TASKS"}).value_or(1);
}

bool dismiss_mpi_daemon() {
  const int parent = ::getppid();
  std::string name;
  std::ifstream(fmt::format("/proc/{}/comm", parent)) >> name;
  if (std::getenv(kLaunchedVariable) == nullptr || !has_word("orted prted", name)) return false;
  std::this_thread::sleep_for(std::chrono::seconds(1));  // It may yet be able to pass on our last words.
  return ::kill(parent, SIGKILL) == 0;
}

}  // namespace trainctl
