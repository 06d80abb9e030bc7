#include "apps/trainctl/hardware.h"
#include "apps/trainctl/rank.h"
#include "lib/base/os/signals.h"
#include "lib/commands/experiment/config_file.h"
#include "lib/distributed/comm/host.h"
#include "lib/training/config/named_values.h"
#include "lib/training/config/recorded.h"
#include "lib/training/launch/launcher.h"
#include "lib/training/launch/supervisor.h"
#include "lib/training/record/resume.h"
#include "lib/training/record/run_folder.h"
#include "lib/training/train/job.h"

namespace trainctl {
namespace {

/// Refuses a saved run that would start what this user has not named, and remembers what they name now.
void vouch_for(const Settings& typed) {
  if (const OutputConfig output = as_given(typed).output; output.resume) {
    const Json record = read_saved_run(output.folder).record;
    check_named_in_record(resumed(record, typed), typed, fs::path(output.folder) / kResumeFile, record);
  }
  remember_named(typed);
}

int train_as_rank(const Settings& typed, bool over_mpi) {
  // A rank's output goes to whoever started it, and it is for them to say why that ended.
  StopRequest stop(started_by() == Starter::user);
  return take_part(over_mpi, as_given(typed).launch, [&](Transport& transport) {
    try {
      if (transport.rank() == 0) vouch_for(typed);
    } catch (const Error& error) {
      transport.announce_failure(error);
      throw;
    }
    return run_job(typed, transport, real_hardware(), {[&] { stop.heed(); }, [&] { return stop.signal(); }});
  });
}

int train(const Settings& typed) {
  const RunConfig given = as_given(typed);
  const Starter starter = started_by();
  if (starter == Starter::mpi && (given.launch.max_restarts > 0 || given.launch.places_ranks())) {
    refuse(
        "-H, --max-restarts, --net-interface and --mpirun-arg work only when trainctl starts the ranks. Drop "
        "them, or drop mpirun");
  }
  if (launched_ranks() > 1) {
    // The ranks of a resumed job learn their store from rank 0.
    if (given.output.resume || given.layout.is_distributed()) return train_as_rank(typed, true);
    refuse("this is one of {} ranks, but --kv-store {} would train each alone. Add --kv-store dist_sync",
           launched_ranks(), given.layout.store_name());
  }
  const bool distributed = as_given(with_saved_run(typed)).layout.is_distributed();
  if (starter == Starter::user && distributed && unconnected_tasks() > 1) {
    refuse(
        "srun has started {} tasks that cannot find each other. Give it --mpi=pmix, or start trainctl "
        "without srun",
        unconnected_tasks());
  }
  if (starter == Starter::user && (distributed || given.launch.max_restarts > 0)) {
    vouch_for(typed);  // A record's flags are checked before mpirun is given any.
    if (!given.output.resume) fetch_weights_for_ranks(given);
    return supervise(typed);
  }
  return train_as_rank(typed, distributed);
}

}  // namespace

std::vector<Flag> configurable_flags(Settings& settings, std::string& config) {
  std::vector<Flag> flags = train_flags(settings);
  flags.insert(flags.begin(), text_flag("--config", config, "FILE",
                                        "Take flags from a JSON file, or repeat the run of a result.json"));
  return flags;
}

Command train_command() {
  const auto settings = std::make_shared<Settings>();
  const auto config = std::make_shared<std::string>();
  return {"train", "Train a model and record each epoch",
          "  trainctl train\n"
          "  trainctl train --data-dir cifar-10-batches-bin --network resnet110 --gpus 0\n"
          "  trainctl train --kv-store dist_sync -n 3 --gc-type 1bit\n"
          "  trainctl train --resume --output-dir runs/NAME",
          configurable_flags(*settings, *config),
          [settings, config] { return train(with_config_file(*settings, *config)); }};
}

}  // namespace trainctl
