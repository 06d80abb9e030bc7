#pragma once

#include "tests/launch/endless.h"

namespace trainctl::testing {

/// Tests on the hosts of tools/netlab, with its real sshd or Slurm.
class Lab : public DistributedCli {
 protected:
  void TearDown() override {
    lab_.reset();
    DistributedCli::TearDown();
  }

  /// `arguments` go to netlab. Returns why there can be no lab here, or "".
  std::string open(const std::string& arguments, const std::string& names = "") {
    const char* needed = arguments.starts_with("--slurm") ? "/usr/sbin/slurmd" : "/usr/sbin/sshd";
    if (!fs::exists(needed)) return fmt::format("there is no {}; tools/setup --lab installs it", needed);
    if (::geteuid() != 0) return "sshd and Slurm change users, which needs root";
    if (const Outcome probe = run(box, "netlab 1 1gbit true"); probe.status != 0)
      return "no network namespaces here: " + probe.err;
    fs::permissions(box.path(), fs::perms::others_read | fs::perms::others_exec, fs::perm_options::add);
    lab_.emplace(
        box,
        fmt::format("env NETLAB_NAMES='{}' netlab {} bash -c 'export -p >environment; exec -a in-the-lab "
                    "sleep infinity'",
                    names, arguments));
    EXPECT_TRUE(eventually([&] {
      for (const int pid : processes_in(box)) {
        if (read_text(fmt::format("/proc/{}/cmdline", pid)).starts_with("in-the-lab")) first_host_ = pid;
      }
      return first_host_ != 0 || lab_->has_ended();
    }));
    if (first_host_ == 0) throw std::runtime_error("the lab did not start: " + lab_->errors_so_far());
    return "";
  }

  /// The command that runs a shell's `script` on the first host.
  std::string inside(const std::string& script) const {
    return fmt::format("nsenter --target {} --net --mount --uts --pid env -C {} bash -c {}", first_host_,
                       box.path().string(), shell_word(". ./environment; " + script));
  }
  std::string act(const std::string& script) {
    const Outcome outcome = run(box, inside(script));
    EXPECT_EQ(outcome.status, 0) << script << '\n' << outcome.err;
    return outcome.out;
  }
  /// A file in the sandbox, through the first host's mounts.
  fs::path seen_inside(const std::string& name) const {
    return fmt::format("/proc/{}/cwd/{}", first_host_, name);
  }
  /// The lab's numbers of the processes that belong to a job.
  std::vector<std::string> job_processes() {
    std::vector<std::string> pids = split(act("ps -e -o pid=,state=,comm= | awk '$2 != \"Z\" && $3 ~ "
                                              "/^(trainctl|mpirun|prte.*|orted|ssh)$/ {print $1}'"),
                                          "\n");
    std::erase(pids, "");
    return pids;
  }

  /// The code block of docs/reference/hosts.md that has this text.
  static std::string from_the_docs(const std::string& part) {
    const std::string page = read_text(in_checkout("docs/reference/hosts.md"));
    const size_t found = page.find(part);
    const size_t start = page.find('\n', page.rfind("```", found)) + 1;
    return page.substr(start, page.find("```", found) - start);
  }

 private:
  std::optional<Process> lab_;
  int first_host_ = 0;
};

#define OPEN_LAB(...) \
  if (const std::string why_not = open(__VA_ARGS__); !why_not.empty()) GTEST_SKIP() << why_not

/// Six steps an epoch, of six runs each.
inline std::string lab_job(const std::string& flags) {
  return "trainctl train --dataset shapes --network resnet8 --num-examples 144 --num-val-examples 9 "
         "--global-batch-size 24 --bn-group 4 --lr 0.001 --threads 1 --num-epochs 1 --timeout 4 " +
         flags;
}

}  // namespace trainctl::testing
