#include "apps/trainctl/hardware.h"
#include "apps/trainctl/rank.h"
#include "lib/comm/host.h"
#include "lib/experiment/config_file.h"
#include "lib/launch/launcher.h"
#include "lib/launch/supervisor.h"
#include "lib/os/signals.h"
#include "lib/train/job.h"

namespace trainctl {
namespace {

int train_as_rank(const TrainOptions& options, bool over_mpi) {
  StopRequest stop;
  return take_part(over_mpi, options.timeout, [&](Transport& transport) {
    return run_job(options, transport, real_hardware(), [&] { return stop.signal(); });
  });
}

int train(const TrainOptions& typed) {
  const bool has_launch_flags = typed.max_restarts > 0 || !typed.hostfile.empty() ||
                                !typed.net_interface.empty() || !typed.mpirun_args.empty();
  if (has_launch_flags && launched_rank() && !is_supervised()) {
    refuse(
        "-H, --max-restarts, --net-interface and --mpirun-arg work only when trainctl starts the ranks. Drop "
        "them, or drop mpirun");
  }
  if (launched_ranks() > 1) {
    // The ranks of a resumed job learn their store from rank 0.
    if (typed.resume || preview_options(typed).is_distributed()) return train_as_rank(typed, true);
    refuse("this is one of {} ranks, but --kv-store {} would train each alone. Add --kv-store dist_sync",
           launched_ranks(), typed.kv_store);
  }
  const bool distributed = preview_options(typed).is_distributed();
  if (launched_rank() || is_supervised()) return train_as_rank(typed, distributed);
  return distributed || typed.max_restarts > 0 ? supervise(typed) : train_as_rank(typed, false);
}

}  // namespace

std::vector<Flag> configurable_flags(TrainOptions& options, std::string& config) {
  std::vector<Flag> flags = train_flags(options);
  flags.insert(flags.begin(), text_flag("--config", config, "FILE",
                                        "Take flags from a JSON file, or repeat the run of a result.json"));
  return flags;
}

Command train_command() {
  const auto options = std::make_shared<TrainOptions>();
  const auto config = std::make_shared<std::string>();
  return {"train", "Train a model and record each epoch",
          "  trainctl train\n"
          "  trainctl train --data-dir cifar-10-batches-bin --network resnet110 --gpus 0\n"
          "  trainctl train --kv-store dist_sync -n 3 --gc-type 1bit\n"
          "  trainctl train --resume --output-dir runs/NAME",
          configurable_flags(*options, *config),
          [options, config] { return train(with_config_file(*options, *config)); }};
}

}  // namespace trainctl
