#pragma once

#include "lib/compress/codec.h"
#include "lib/core/track.h"
#include "lib/kvstore/exchange.h"
#include "lib/optim/optimizer.h"

namespace trainctl {

struct StepInfo {
  int number = 1;  ///< From 1, over the whole run.
  double rate = 0;
  bool request_stop = false;
  bool is_first = false;  ///< The codec has no step before this one to go by.
};

inline WireHeader push_header(const StepInfo& step, int bucket) {
  return {static_cast<uint32_t>(step.number), static_cast<uint16_t>(bucket),
          step.request_stop ? WireHeader::kStop : uint16_t{0}};
}

struct StoreReport {
  double codec_seconds = 0;
  double wait_seconds = 0;
  Traffic traffic;
};

/// Turns one replica's gradients into its next weights. The training loop knows no other mode than this.
class Store {
 public:
  virtual ~Store() = default;

  /// A store that needs no bucket early gives the ops that end a step. The replica launches them with its
  /// last pass, as one, and announces that as a single bucket.
  virtual std::vector<Op> closing_ops() const { return {}; }

  virtual void begin_step(const StepInfo& step) = 0;
  /// The ops that finish the bucket's gradient have been launched. Buckets come in order.
  virtual void bucket_ready(int bucket) = 0;
  /// Launches the rest of the update. True if any rank asked to stop; all replicas then get true in this
  /// step.
  virtual bool finish_step() = 0;
  /// The first step whose summed gradient was not finite, or 0.
  virtual int first_bad_step(Reading reading) const = 0;
  virtual StoreReport end_epoch() = 0;
  /// This replica has failed. No other replica's device may go on waiting for it.
  virtual void abandon(const std::exception& /*cause*/) noexcept {}
  /// Null unless this replica encodes.
  virtual Codec* codec() { return nullptr; }
  /// Null unless this replica adds a share of all workers' payloads.
  virtual Summation* summation() { return nullptr; }
  /// The time spent on other ranks' sums so far in this epoch.
  virtual double seconds_waited() const { return 0; }
};

/// What a store works on.
struct StoreSite {
  Memory& memory;
  std::vector<Bucket> buckets;
  UpdateRule rule;
  Track* track = nullptr;
};

/// For a replica whose gradient is already the whole sum.
std::unique_ptr<Store> make_solo_store(const StoreSite& site);

/// Encodes each bucket, has `exchange` sum it, and applies the same update as every other worker.
std::unique_ptr<Store> make_exchange_store(StoreSite site, CodecConfig codec,
                                           std::unique_ptr<Exchange> exchange);

}  // namespace trainctl
