#pragma once

#include <map>

#include "lib/backend/cuda/cudnn_plans.h"
#include "lib/backend/cuda/engine_cache.h"
#include "lib/backend/cuda/runtime.h"

namespace trainctl::cuda {

/// Runs a stream's convolutions, each with the fastest of cuDNN's suggested engines.
class Convolutions {
 public:
  Convolutions(Stream& stream, const CudaOptions& options);

  Kernel prepare(const Op& op, const Memory& memory);

 private:
  struct Addresses {
    void *x, *w, *y;
  };

  std::optional<ExecutionPlan> cached_plan(const Convolution& conv, const Addresses& at);
  ExecutionPlan fastest_plan(const Convolution& conv, const Addresses& at);
  /// Throws if the plan does not run.
  double seconds_of(const ExecutionPlan& plan, const Addresses& at);

  Stream& stream_;
  bool deterministic_;
  std::unique_ptr<cudnnContext, cudnnStatus_t (*)(cudnnHandle_t)> handle_;
  Planner planner_;
  EngineCache cache_;
  std::map<std::vector<int64_t>, ExecutionPlan> chosen_;  // By signature.
};

}  // namespace trainctl::cuda
