#include "lib/distributed/kvstore/server.h"

namespace trainctl {
namespace {

class SyncServer final : public Server {
 public:
  SyncServer(const Group& group, const CodecConfig& codec, const std::vector<Bucket>& buckets, Track* track,
             LocalSteps local)
      : group_(group),
        aggregator_(codec, buckets, {group.transport().rank(), group.servers()}),
        track_(track),
        local_(std::move(local)) {}

  void serve_epoch(int steps_done, const StepHooks& hooks) override {
    Transport& transport = group_.transport();
    aggregator_.continue_after(static_cast<int>(local_.rounds_done(steps_done)));
    for (int finished = 0; finished < group_.workers();) {
      Message push = *transport.receive(Channel::push, kAnyRank, true);
      const WireHeader header = unpack_message(push.bytes).header;
      if ((header.flags & WireHeader::kEndOfEpoch) != 0) {
        ++finished;
        continue;
      }
      const auto step = static_cast<int>(local_.round_numbered(header.step).last);  // Messages count rounds.
      if (track_ != nullptr) track_->enter_step(step);
      Span span(track_, Activity::receive, header.bucket, push.bytes.size());
      auto pull =
          aggregator_.handle(push.source - group_.servers(), std::move(push.bytes), hooks.should_stop());
      if (!pull) continue;
      span.rename(Activity::add);
      const SharedBytes shared = share(std::move(*pull));
      for (int rank = group_.servers(); rank < transport.size(); ++rank)
        transport.send(rank, Channel::pull, shared);
      if (header.bucket == 0) hooks.on_step(step);
    }
  }

  void declare(State& state) override { aggregator_.summation().declare(state); }

 private:
  Group group_;
  Aggregator aggregator_;
  Track* track_;
  LocalSteps local_;
};

}  // namespace

void Aggregator::continue_after(int steps_done) {
  for (Tally& tally : tallies_) tally = {.step = steps_done};
}

std::optional<Bytes> Aggregator::handle(int worker, Bytes push, bool request_stop) {
  WireHeader header = unpack_message(push).header;
  if (header.bucket >= tallies_.size())
    fail("worker {} pushed bucket {}, and there are only {}", worker, header.bucket, tallies_.size());
  Tally& tally = tallies_[header.bucket];
  auto& pushes = tally.waiting;
  const bool goes_on = tally.may_go_on && header.step == tally.step;
  const uint32_t due = tally.step ? *tally.step + (pushes.empty() && !goes_on ? 1 : 0) : header.step;
  if (header.step != due)
    fail("worker {} pushed bucket {} for step {}, where step {} was due", worker, header.bucket, header.step,
         due);
  if (pushes.empty()) {
    tally.step = header.step;
    tally.round = goes_on ? tally.round + 1 : 0;
    tally.may_go_on = tally.round + 1 < summation_->rounds(header.bucket);
  }
  if (!pushes.emplace(worker, std::move(push)).second)
    fail("worker {} pushed bucket {} twice", worker, header.bucket);
  if (std::ssize(pushes) < workers_) return std::nullopt;

  if (request_stop) header.flags |= WireHeader::kStop;
  std::vector<Payload> payloads;
  for (const auto& entry : pushes) {
    const WireMessage message = unpack_message(entry.second);
    header.flags |= message.header.flags;
    payloads.push_back(message.payload);
  }
  summation_->enter_step(static_cast<int>(header.step));
  const PayloadSum sum = summation_->add(header.bucket, tally.round, payloads);
  pushes.clear();
  return pack_message(header, {sum.counts, sum.floats});
}

std::unique_ptr<Server> make_sync_server(const Group& group, const CodecConfig& codec,
                                         const std::vector<Bucket>& buckets, Track* track,
                                         const LocalSteps& local) {
  return std::make_unique<SyncServer>(group, codec, buckets, track, local);
}

}  // namespace trainctl
