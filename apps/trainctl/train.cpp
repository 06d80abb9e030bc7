#include "apps/trainctl/command.h"
#include "apps/trainctl/hardware.h"
#include "lib/core/signals.h"
#include "lib/dist/host.h"
#include "lib/dist/launcher.h"
#include "lib/dist/mpi_transport.h"
#include "lib/train/job.h"
#include "lib/train/supervisor.h"

namespace trainctl {
namespace {

int take_part(const TrainOptions& options, bool over_mpi) {
  StopRequest stop;
  const auto transport =
      over_mpi ? make_mpi_transport(options.timeout) : std::move(make_local_transports(1).front());
  int status = 0;
  try {
    status = run_job(options, *transport, real_hardware(), [&] { return stop.signal(); });
  } catch (const std::exception& error) {
    status = exit_status_of(error);
    if (transport->speaks()) print_error(error);
  }
  std::fflush(stdout);
  transport->close(status);
  // mpirun kills the job when a rank fails, so only the one that reports the failure carries its status.
  return transport->speaks() ? status : 0;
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
    if (typed.resume || preview_options(typed).is_distributed()) return take_part(typed, true);
    refuse("this is one of {} ranks, but --kv-store {} would train each alone. Add --kv-store dist_sync",
           launched_ranks(), typed.kv_store);
  }
  const bool distributed = preview_options(typed).is_distributed();
  if (launched_rank() || is_supervised()) return take_part(typed, distributed);
  return distributed || typed.max_restarts > 0 ? supervise(typed) : take_part(typed, false);
}

}  // namespace

Command train_command() {
  const auto options = std::make_shared<TrainOptions>();
  return {"train", "Train a model and record each epoch",
          "  trainctl train\n"
          "  trainctl train --data-dir cifar-10-batches-bin --network resnet110 --gpus 0\n"
          "  trainctl train --kv-store dist_sync -n 3 --gc-type 1bit\n"
          "  trainctl train --resume --output-dir runs/NAME",
          train_flags(*options), [options] { return train(*options); }};
}

}  // namespace trainctl
