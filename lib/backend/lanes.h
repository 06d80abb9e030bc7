#pragma once

#include "lib/backend/device.h"

namespace trainctl {

/// Two queues of one device, each of which runs its work in order: the main one, and one aside.
class Lanes {
 public:
  virtual ~Lanes() = default;

  virtual Kernel prepare(const Op& op, const Memory& memory, bool aside) = 0;
  /// Holds the lane aside back until the main one has done all that it has been given.
  virtual void fork() = 0;
  /// Notes the end of an op aside, and holds the main lane back until then. Those ops count from 0 as they
  /// are prepared.
  virtual void mark(size_t name) = 0;
  virtual void join(size_t name) = 0;

  /// Records what `work` launches, without running it, as one launch. It must end with the lanes joined.
  virtual Kernel capture(const Kernel& work) = 0;
  /// Changes when memory moves that a capture may have recorded.
  virtual int generation() const = 0;
};

/// Runs weight gradients aside. The first launch warms the kernels up, and later ones replay a capture.
Kernel prepare_on_lanes(const std::shared_ptr<Lanes>& lanes, const std::vector<Op>& ops,
                        const Memory& memory);

}  // namespace trainctl
