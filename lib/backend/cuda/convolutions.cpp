#include "lib/backend/cuda/convolutions.h"

#include "lib/core/error.h"

namespace trainctl::cuda {
namespace {

constexpr size_t kEnginesTimed = 10;
constexpr int kTimedRuns = 5;

cudnnHandle_t create_handle(const Stream& stream) {
  stream.get();  // A handle belongs to the GPU that is current when it is made.
  cudnnHandle_t handle = nullptr;
  check(cudnnCreate(&handle), "cudnnCreate");
  return handle;
}

}  // namespace

Convolutions::Convolutions(Stream& stream, const CudaOptions& options)
    : stream_(stream),
      deterministic_(options.deterministic),
      handle_(create_handle(stream), cudnnDestroy),
      planner_(handle_.get(), options) {
  check(cudnnSetStream(handle_.get(), stream.get()), "cudnnSetStream");
}

std::optional<double> Convolutions::seconds_of(const ExecutionPlan& plan, const Addresses& at) {
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  check(cudaMemGetInfo(&free_bytes, &total_bytes), "cudaMemGetInfo");
  if (plan.workspace_bytes > free_bytes / 2) return std::nullopt;
  const Buffer workspace = stream_.allocate(plan.workspace_bytes);
  const Descriptor pack = variant_pack(at.x, at.w, at.y, workspace.get());
  const Event start = make_event(true);
  const Event stop = make_event(true);
  bool runs = true;
  // The first run loads the kernel, and is not timed.
  for (int run = 0; runs && run <= kTimedRuns; ++run) {
    if (run == 1) check(cudaEventRecord(start.get(), stream_.get()), "cudaEventRecord");
    runs = cudnnBackendExecute(handle_.get(), plan.descriptor.get(), pack.get()) == CUDNN_STATUS_SUCCESS;
  }
  check(cudaEventRecord(stop.get(), stream_.get()), "cudaEventRecord");
  stream_.synchronize();
  if (!runs) {
    cudaGetLastError();  // An engine that failed to launch leaves an error behind.
    return std::nullopt;
  }
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, start.get(), stop.get()), "cudaEventElapsedTime");
  return milliseconds / 1e3;
}

ExecutionPlan Convolutions::fastest_plan(const Convolution& conv, const Addresses& at) {
  std::optional<ExecutionPlan> best;
  double best_seconds = 0;
  for (const ExecutionPlan& plan : planner_.candidates(conv, kEnginesTimed)) {
    const std::optional<double> seconds = seconds_of(plan, at);
    if (!seconds) continue;
    if (deterministic_) return plan;  // Timings vary, and with them the engine and its rounding.
    if (!best || *seconds < best_seconds) {
      best = plan;
      best_seconds = *seconds;
    }
  }
  if (!best)
    fail(
        "none of cuDNN's engines for a convolution runs on this GPU. It may be short of memory: lower "
        "--batch-size");
  return *best;
}

Kernel Convolutions::prepare(const Op& op, const Memory& memory) {
  stream_.get();
  const Convolution conv = Convolution::of(op);
  const Addresses at{memory.at(conv.x), memory.at(conv.w), memory.at(conv.y)};
  auto chosen = chosen_.find(conv.signature());
  if (chosen == chosen_.end()) chosen = chosen_.emplace(conv.signature(), fastest_plan(conv, at)).first;
  stream_.reserve_workspace(std::max<size_t>(chosen->second.workspace_bytes, 1));
  // Ops that are prepared later may move the workspace, so the pack is made when the address is first seen.
  return [this, at, plan = chosen->second.descriptor, pack = std::optional<Descriptor>(),
          packed_workspace = static_cast<std::byte*>(nullptr)]() mutable {
    stream_.get();
    if (packed_workspace != stream_.workspace()) {
      packed_workspace = stream_.workspace();
      pack = variant_pack(at.x, at.w, at.y, packed_workspace);
    }
    check(cudnnBackendExecute(handle_.get(), plan.get(), pack->get()), "cudnnBackendExecute");
  };
}

}  // namespace trainctl::cuda
