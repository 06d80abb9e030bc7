#include "lib/dist/server.h"

namespace trainctl {
namespace {

class SyncServer final : public Server {
 public:
  SyncServer(const Group& group, const WireFormat& format) : group_(group), aggregator_(format) {}

  void serve_epoch(int /*steps_done*/, const StepHooks& hooks) override {
    Transport& transport = group_.transport();
    for (int finished = 0; finished < group_.workers();) {
      Message push = *transport.receive(Channel::push, kAnyRank, true);
      const WireHeader header = unpack_message(push.bytes).header;
      if ((header.flags & WireHeader::kEndOfEpoch) != 0) {
        ++finished;
      } else if (auto pull = aggregator_.handle(push.source - group_.servers(), std::move(push.bytes),
                                                hooks.should_stop())) {
        const SharedBytes shared = share(std::move(*pull));
        for (int rank = group_.servers(); rank < transport.size(); ++rank)
          transport.send(rank, Channel::pull, shared);
        if (header.bucket == 0) hooks.on_step(static_cast<int>(header.step));
      }
    }
  }

 private:
  Group group_;
  Aggregator aggregator_;
};

}  // namespace

std::optional<Bytes> Aggregator::handle(int worker, Bytes push, bool request_stop) {
  WireHeader header = unpack_message(push).header;
  if (header.code_bytes % format_.push_word_bytes() != 0)
    fail("worker {} pushed a broken word of codes", worker);
  auto& pushes = waiting_[header.bucket];
  if (!pushes.empty()) {
    const auto& [other_worker, other_push] = *pushes.begin();
    const WireHeader other = unpack_message(other_push).header;
    if (other.step != header.step || other.code_bytes != header.code_bytes ||
        other.float_bytes != header.float_bytes) {
      fail(
          "workers disagree on bucket {}: worker {} pushed {} bytes for step {}, and worker {} pushed {} for "
          "step {}",
          header.bucket, worker, push.size(), header.step, other_worker, other_push.size(), other.step);
    }
  }
  if (!pushes.emplace(worker, std::move(push)).second)
    fail("worker {} pushed bucket {} twice", worker, header.bucket);
  if (std::ssize(pushes) < format_.workers) return std::nullopt;

  if (request_stop) header.flags |= WireHeader::kStop;
  std::vector<Payload> payloads;
  for (const auto& entry : pushes) {
    const WireMessage message = unpack_message(entry.second);
    header.flags |= message.header.flags;
    payloads.push_back(message.payload);
  }
  const PayloadSum sum = add_payloads(payloads, format_);
  pushes.clear();
  return pack_message(header, {sum.counts, sum.floats});
}

std::unique_ptr<Server> make_sync_server(const Group& group, const WireFormat& format) {
  return std::make_unique<SyncServer>(group, format);
}

}  // namespace trainctl
