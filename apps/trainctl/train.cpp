#include "apps/trainctl/command.h"
#include "apps/trainctl/hardware.h"
#include "lib/core/signals.h"
#include "lib/dist/host.h"
#include "lib/dist/hostfile.h"
#include "lib/dist/launcher.h"
#include "lib/dist/mpi_transport.h"
#include "lib/train/job.h"
#include "lib/train/resolve.h"

namespace trainctl {
namespace {

int launch(TrainOptions options, const std::vector<std::string>& arguments) {
  mpi_version();  // Refuses in a build without MPI.
  resolve_ranks(options, std::nullopt);
  LaunchPlan plan{*options.num_servers + *options.num_workers, {}, arguments};
  if (!options.hostfile.empty()) {
    plan.hosts = place_ranks(read_hostfile(options.hostfile), *options.num_servers, *options.num_workers,
                             is_this_host);
  }
  return launch_ranks(plan);
}

int take_part(const TrainOptions& options) {
  StopRequest stop;
  const auto transport = options.is_distributed() ? make_mpi_transport(options.timeout)
                                                  : std::move(make_local_transports(1).front());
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

int train(TrainOptions options, const std::vector<std::string>& arguments) {
  resolve_flags(options);
  const std::optional<int> rank = launched_rank();
  if (!options.is_distributed() && launched_ranks() > 1) {
    refuse("this is one of {} ranks, but --kv-store {} would train each alone. Add --kv-store dist_sync",
           launched_ranks(), options.kv_store);
  }
  return options.is_distributed() && !rank ? launch(options, arguments) : take_part(options);
}

}  // namespace

Command train_command(const std::vector<std::string>& arguments) {
  const auto options = std::make_shared<TrainOptions>();
  return {"train", "Train a model and record each epoch",
          "  trainctl train\n"
          "  trainctl train --data-dir cifar-10-batches-bin --network resnet110 --gpus 0\n"
          "  trainctl train --kv-store dist_sync -n 3 --gc-type 1bit",
          train_flags(*options), [options, arguments] { return train(*options, arguments); }};
}

}  // namespace trainctl
