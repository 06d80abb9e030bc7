#pragma once

#include <functional>
#include <map>

#include "lib/dist/group.h"
#include "lib/dist/wire.h"

namespace trainctl {

/// The synchronous server: it only adds. It knows nothing of MPI, the model or the optimizer.
class Aggregator {
 public:
  explicit Aggregator(const WireFormat& format) : format_(format) {}

  /// Takes one worker's push. The last push for a bucket returns the pull, which is the same for all.
  std::optional<Bytes> handle(int worker, Bytes push, bool request_stop = false);

 private:
  WireFormat format_;
  std::map<uint16_t, std::map<int, Bytes>> waiting_;  // By bucket, then worker.
};

/// What an epoch's loop asks of, and tells, the rank that runs it.
struct StepHooks {
  std::function<bool()> should_stop;
  std::function<void(int step)> on_step;
};

class Server {
 public:
  virtual ~Server() = default;
  /// Answers pushes until every worker has ended its epoch. `steps_done` counts over the whole run.
  virtual void serve_epoch(int steps_done, const StepHooks& hooks) = 0;
};

std::unique_ptr<Server> make_sync_server(const Group& group, const WireFormat& format);

}  // namespace trainctl
