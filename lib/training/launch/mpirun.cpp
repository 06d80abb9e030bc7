#include "lib/training/launch/mpirun.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "lib/base/os/private_network.h"
#include "lib/base/text/terminal.h"
#include "lib/base/text/text.h"
#include "lib/distributed/comm/host.h"
#include "lib/distributed/comm/mpi_transport.h"
#include "lib/training/launch/key_courier.h"

namespace trainctl {
namespace {

using Words = std::vector<std::string>;

/// mpirun applies these, and the word after each, only to the ranks that they stand before.
constexpr std::string_view kOptionsOfRanks = "-x --x -wd --wd -wdir --wdir";
constexpr const char* kPmixFiles = "PMIX_MCA_mca_base_param_files";

bool mentions(const Words& words, std::string_view part) {
  return std::ranges::any_of(
      words, [&](const std::string& word) { return lower_case(word).find(part) != std::string::npos; });
}

bool is_on_the_path(const char* program) {
  const char* path = std::getenv("PATH");
  return std::ranges::any_of(split(path != nullptr ? path : "", ":"), [&](const std::string& folder) {
    return ::access((fs::path(folder) / program).c_str(), X_OK) == 0;
  });
}

/// The parameters, such as btl_tcp_if_include, that the environment or one of MPI's files has set.
const Words& chosen_interface_lists() {
  static const Words kChosen = [] {
    Words chosen;
    const Finished info =
        run_to_end({mpi_program("ompi_info"), "--parsable", "--param", "all", "all", "--level", "2"});
    for (const std::string& line : split(info.output, "\n")) {
      if (line.find("clude:source:") != std::string::npos && !line.ends_with(":default"))
        chosen.push_back(split(line, ":").at(4));  // mca:btl:tcp:param:NAME:source:...
    }
    return chosen;
  }();
  return kChosen;
}

bool needs_no_network(const LaunchPlan& plan) {
  return plan.ranks > 0 && !plan.is_probe && stays_on_this_host(plan) && plan.net_interface.empty() &&
         !mentions(plan.mpirun_arguments, "_if_");
}

/// A variable that the user has set keeps its value.
void set_default(Child::Setup& setup, const char* name, const std::string& value) {
  if (std::getenv(name) == nullptr) setup.environment[name] = value;
}

/// Ranks on one host share memory. mpirun listens on every interface whatever it is told, so mpirun is given
/// a private network with only a loopback.
void keep_off_the_network(Child::Setup& setup) {
  setup.has_private_network = allows_private_networks();
  set_default(setup, "OMPI_MCA_btl", "self,vader");
  set_default(setup, "OMPI_MCA_pml", "ob1");
  // MPI refuses a list to include beside one to exclude, so the list that the user has set is overruled.
  for (const std::string layer : {"btl", "oob"}) {
    const bool excludes = std::ranges::count(chosen_interface_lists(), layer + "_tcp_if_exclude") > 0;
    setup.environment[fmt::format("OMPI_MCA_{}_tcp_if_{}", layer, excludes ? "exclude" : "include")] =
        excludes ? "" : "lo";
  }
}

Words mpirun_command(const LaunchPlan& plan, const Words& rank) {
  const Words& given = plan.mpirun_arguments;
  Words command{mpi_program("mpirun"), "--allow-run-as-root"};
  Words of_each{"-x", kTerminalWidthVariable, "-x", kLaunchedVariable};
  for (size_t i = 0; i < given.size(); ++i) {
    if (has_word(kOptionsOfRanks, given[i]) && i + 1 < given.size()) {
      of_each.insert(of_each.end(), {given[i], given[i + 1]});
      ++i;
    } else {
      command.push_back(given[i]);
    }
  }
  if (!mentions(command, "oversubscribe")) command.emplace_back("--oversubscribe");
  // By default mpirun would pin each of two ranks to a single core. A mapping with PE=N is a binding too.
  if (!mentions(command, "-bind-to") && !mentions(command, ":pe=") && !mentions(command, ",pe="))
    command.insert(command.end(), {"--bind-to", "none"});
  for (const std::string layer : {"btl", "oob"}) {
    if (!plan.net_interface.empty())
      command.insert(command.end(), {"--mca", layer + "_tcp_if_include", plan.net_interface});
  }
  if (!plan.avoided_interfaces.empty())
    command.insert(command.end(), {"--mca", "btl_tcp_if_exclude", plan.avoided_interfaces});
  if (!plan.public_interfaces.empty())
    command.insert(command.end(), {"--mca", "oob_tcp_if_exclude", plan.public_interfaces});
  const auto add_ranks = [&](int count, const std::string& host) {
    command.insert(command.end(), {"-n", std::to_string(count)});
    command.insert(command.end(), of_each.begin(), of_each.end());
    if (!host.empty()) command.insert(command.end(), {"--host", host});
    command.insert(command.end(), rank.begin(), rank.end());
  };
  // With no network, mpirun might not know this host by the hostfile's name for it.
  const Words hosts = needs_no_network(plan) ? Words{} : plan.hosts;
  if (hosts.empty()) add_ranks(plan.ranks, "");
  for (size_t index = 0; index < hosts.size(); ++index) {
    if (index > 0) command.emplace_back(":");
    add_ranks(1, hosts[index]);
  }
  return command;
}

/// A Slurm task's PMI variables would have our ranks look for Slurm's job in place of mpirun's.
Words variables_of_a_task() {
  Words names;
  if (std::getenv("PMI_RANK") == nullptr && std::getenv("PMIX_RANK") == nullptr) return names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (text.starts_with("PMI_") || (text.starts_with("PMIX_") && !text.starts_with("PMIX_MCA_")))
      names.emplace_back(text.substr(0, text.find('=')));
  }
  return names;
}

}  // namespace

bool stays_on_this_host(const LaunchPlan& plan) {
  const auto is_set = [](const char* name) { return std::getenv(name) != nullptr; };
  const auto names_hosts = [&](const char* part) { return mentions(plan.mpirun_arguments, part); };
  if (std::ranges::any_of(std::array{"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "PE_HOSTFILE"}, is_set) ||
      std::ranges::any_of(std::array{"host", "machinefile", "rankfile"}, names_hosts) ||
      std::ranges::count(plan.mpirun_arguments, "-H") > 0)
    return false;
  return plan.hosts.empty() ||
         (std::ranges::count(plan.hosts, plan.hosts.front()) == std::ssize(plan.hosts) &&
          is_this_host(plan.hosts.front()));
}

bool lacks_private_network(const LaunchPlan& plan) {
  return needs_no_network(plan) && !allows_private_networks();
}

Child::Setup setup_of(const LaunchPlan& plan, Words program) {
  program.insert(program.end(), plan.arguments.begin(), plan.arguments.end());
  Child::Setup setup{.command = plan.ranks == 0 ? program : mpirun_command(plan, program),
                     .environment = {{kTerminalWidthVariable, std::to_string(terminal_width())},
                                     {kLaunchedVariable, launch_mark(plan.search_seconds)}},
                     .standard_output = plan.standard_output,
                     .unset = variables_of_a_task()};
  // Open MPI 4 would cut each host's name at its first dot, and hang on one with @ or _.
  set_default(setup, "OMPI_MCA_orte_keep_fqdn_hostnames", "1");
  if (!plan.hosts.empty()) set_default(setup, "OMPI_MCA_regx", "naive");
  set_default(setup, "PRTE_MCA_prte_keep_fqdn_hostnames", "1");
  // Debian's PMIx 5 has a file of parameters that crashes mpirun and its daemons, once ranks are given hosts
  // one by one. A daemon has read it before it looks at what mpirun passes on.
  if (plan.hosts.size() > 1 && !mpi_version().starts_with("Open MPI v4") &&
      std::getenv(kPmixFiles) == nullptr) {
    setup.environment[kPmixFiles] = "none";
    set_default(setup, "PRTE_MCA_prte_launch_agent", fmt::format("env {}=none prted", kPmixFiles));
  }
  // ssh has no terminal to ask for a password on, and must not open a window for it.
  set_default(setup, "SSH_ASKPASS_REQUIRE", "never");
  // A shell from srun holds the allocation's cores, and mpirun's own srun would wait for them.
  set_default(setup, "SLURM_OVERLAP", "1");
  // Open MPI insists on an agent, even where it will use none.
  if (stays_on_this_host(plan) && !is_on_the_path("ssh") && !is_on_the_path("rsh")) {
    set_default(setup, "OMPI_MCA_plm_rsh_agent", "/bin/false");
    set_default(setup, "PRTE_MCA_plm_ssh_agent", "/bin/false");
  }
  setup.unset.emplace_back(kJobKeyVariable);
  if (needs_no_network(plan)) {
    keep_off_the_network(setup);
  } else if (plan.ranks > 0) {
    // An IPv6 address is nearly always public.
    if (plan.net_interface.empty()) {
      set_default(setup, "OMPI_MCA_btl_tcp_disable_family", "6");
      for (const char* name :
           {"OMPI_MCA_oob_tcp_disable_ipv6_family", "PRTE_MCA_oob_tcp_disable_ipv6_family"})
        set_default(setup, name, "1");
    }
    if (plan.needs_key && !plan.is_probe) send_new_key(plan, setup);
  }
  return setup;
}

bool has_chosen_interfaces(const LaunchPlan& plan, const std::string& layer) {
  return !plan.net_interface.empty() || mentions(plan.mpirun_arguments, layer + "_tcp_if_") ||
         mentions(chosen_interface_lists(), layer + "_tcp_if_");
}

}  // namespace trainctl
