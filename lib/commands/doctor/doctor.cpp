#include "lib/commands/doctor/doctor.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <unistd.h>
#include <set>
#include "data/cifar.h"
#include "lib/base/core/version.h"
#include "lib/base/os/machine.h"
#include "lib/base/text/units.h"
#include "lib/commands/experiment/shipped.h"
#include "lib/distributed/comm/mpi_transport.h"
#include "lib/training/check/card_checks.h"
#include "lib/training/launch/launcher.h"
#include "lib/training/train/roster.h"

namespace trainctl {
namespace {

using State = Finding::State;

class Doctor {
 public:
  std::vector<Finding> findings{{"trainctl", State::ok, version()}};

  void cpu(const Hardware& hardware) {
    attempt("processor", State::missing, [&] {
      const int cores = core_pool().cores;
      const auto device = hardware.cpu(1);
      const DeviceInfo info = device->info();
      add("processor", fmt::format("{}, {}, {} fast bfloat16 instructions", info.name, counted(cores, "core"),
                                   info.multiplies_bfloat16 ? "with" : "no"));
      add("memory", human_bytes(static_cast<double>(device->free_bytes())) + " free");
      for (const auto& [name, version] : info.libraries) add(name, version);
    });
  }

  void gpus(const Hardware& hardware) {
    const GpuSurvey survey = hardware.survey_gpus();
    if (survey.cards.empty()) findings.push_back(from_message("GPU", State::missing, survey.obstacle));
    for (int index = 0; index < std::ssize(survey.cards); ++index) {
      attempt("GPU", State::broken, [&] {
        if (const std::string obstacle = survey.obstacle_to(index); !obstacle.empty()) refuse("{}", obstacle);
        if (const auto failures = CardChecks(survey, index).failures(); !failures.empty())
          fail("{}", failures.front());
        const auto device = hardware.gpu({index});
        add("GPU", fmt::format("{}, {} free", device->info().name,
                               human_bytes(static_cast<double>(device->free_bytes()))));
      });
    }
    if (survey.versions.contains("driver")) add("driver", survey.versions.at("driver"));
  }

  void gpu_libraries() {
    constexpr double kSecondsToLoad = 60;
    for (const char* library : {"cudnn", "cublas", "nccl"}) {
      const ChildAnswer answer = ask_gpu_child({{"task", library}}, kSecondsToLoad);
      if (answer.end == ChildAnswer::End::refused) {
        findings.push_back(from_message(library, State::missing, answer.failure));
      } else if (answer.end != ChildAnswer::End::answered) {
        findings.push_back({library, State::broken, answer.failure, "Install it again"});
      } else if (answer.result.empty()) {
        return;  // This build has no CUDA, as the finding on the GPU says.
      }
      for (const auto& found : answer.result.items()) add(found.key(), found.value());
    }
  }

  void mpi() {
    std::string library;
    attempt("MPI", State::missing, [&] { library = mpi_version(); });
    if (library.empty()) return;
    attempt("MPI", State::broken, [&] {
      const Descriptor silence(::open("/dev/null", O_WRONLY | O_CLOEXEC));
      const LaunchOutcome outcome =
          Launcher().run({.ranks = 2, .arguments = {"doctor"}, .standard_output = silence.get()});
      if (outcome.end == LaunchOutcome::End::interrupted) throw Error(outcome.status, "interrupted");
      if (outcome.status != 0)
        fail("two ranks did not start: {}. Put the mpirun of {} first on the PATH", outcome.cause, library);
      add("MPI", library + "; mpirun started two ranks on this host");
    });
  }

  void cache() {
    const fs::path folder = cache_directory();
    fs::path nearest = fs::absolute(folder);
    for (std::error_code unreadable; !fs::exists(nearest, unreadable);) nearest = nearest.parent_path();
    if (!fs::is_directory(nearest) || ::access(nearest.c_str(), W_OK) != 0 ||
        fs::space(nearest).available == 0) {
      findings.push_back({"cache", State::missing, "cannot write in " + folder.string(),
                          "Set XDG_CACHE_HOME to a folder of your own"});
    } else {
      add("cache", fmt::format("{}, {} free", folder.string(),
                               human_bytes(static_cast<double>(fs::space(nearest).available))));
    }
    for (const Cifar& set : cifar_sets()) attempt(set.name, State::broken, [&] { cached_data(set, folder); });
  }

  void experiments() {
    const auto count = std::ssize(shipped_experiments());
    if (count > 0) return add("experiments", fmt::format("{} in {}", count, shipped_folder().string()));
    findings.push_back(
        {"experiments", State::missing, "none in " + shipped_folder().string(), kHowToGetShippedExperiments});
  }

 private:
  void add(const std::string& topic, const std::string& detail) {
    findings.push_back({topic, State::ok, detail});
  }

  void attempt(const std::string& topic, State if_it_fails, const std::function<void()>& check) {
    try {
      check();
    } catch (const Error& error) {
      if (error.status() > kExitSignalBase) throw;
      findings.push_back(from_message(topic, if_it_fails, error.what()));
    }
  }

  void cached_data(const Cifar& set, const fs::path& cache) {
    const std::optional<fs::path> folder = find_cifar(set, cache);
    if (!folder) {
      findings.push_back({set.name, State::missing, "not in the cache",
                          fmt::format("Run `trainctl data fetch {}`", set.name)});
      return;
    }
    const Data data = read_cifar(set, *folder, {});
    add(set.name, fmt::format("{} training and {} validation images", with_commas(data.train->size()),
                              with_commas(data.val->size())));
  }
};

}  // namespace

Finding from_message(const std::string& topic, Finding::State state, const std::string& message) {
  const size_t end = message.rfind(". ");
  return {topic, state, message.substr(0, end), end == std::string::npos ? "" : message.substr(end + 2)};
}

std::vector<Finding> examine(const Hardware& hardware) {
  Doctor doctor;
  doctor.cpu(hardware);
  doctor.gpus(hardware);
  doctor.gpu_libraries();
  doctor.mpi();
  doctor.cache();
  doctor.experiments();
  return doctor.findings;
}

std::string call_the_roll(Transport& transport) {
  std::set<std::string> hosts;
  for (const Json& host : gather_json(Group(transport, 0), host_name()))
    hosts.insert(host.get<std::string>());
  // The mpirun of another MPI starts each rank as a job of its own.
  if (transport.size() == 1)
    fail("this rank found no others. Start two or more, with the mpirun of {}", mpi_version());
  return hosts.empty()
             ? ""
             : fmt::format("{} joined, on {}\n", counted(transport.size(), "rank"), fmt::join(hosts, ", "));
}

}  // namespace trainctl
