#include <map>
#include <utility>

#include "lib/dist/exchange.h"

namespace trainctl {
namespace {

class ServerExchange final : public Exchange {
 public:
  ServerExchange(const Group& group, const WireFormat& format) : group_(group), format_(format) {}

  void push(const WireHeader& header, const Payload& payload) override {
    step_ = header.step;
    for (int server = 0; server < group_.servers(); ++server) {
      Bytes message = pack_message(header, part_of(payload, format_, server, group_.servers()));
      traffic_.pushed += std::ssize(message);
      group_.transport().send(server, Channel::push, share(std::move(message)));
    }
  }

  std::optional<Pulled> pull(bool wait) override {
    while (auto message = group_.transport().receive(Channel::pull, kAnyRank, wait)) {
      traffic_.pulled += std::ssize(message->bytes);
      const WireHeader header = unpack_message(message->bytes).header;
      if (header.step != step_)
        fail("server {} answered for step {} during step {}", message->source, header.step, step_);
      auto& parts = parts_[header.bucket];
      parts[message->source] = std::move(message->bytes);
      if (std::ssize(parts) == group_.servers()) return join(header.bucket, std::exchange(parts, {}));
    }
    return std::nullopt;
  }

  Traffic end_epoch() override {
    const SharedBytes end = share(pack_message({.flags = WireHeader::kEndOfEpoch}, {}));
    for (int server = 0; server < group_.servers(); ++server)
      group_.transport().send(server, Channel::push, end);
    return std::exchange(traffic_, {});
  }

 private:
  static Pulled join(int bucket, const std::map<int, Bytes>& parts) {
    Pulled pulled{bucket};
    for (const auto& entry : parts) {
      const WireMessage part = unpack_message(entry.second);
      pulled.stop = pulled.stop || (part.header.flags & WireHeader::kStop) != 0;
      append(pulled.sum.counts, part.payload.codes);
      append(pulled.sum.floats, part.payload.floats);
    }
    return pulled;
  }

  Group group_;
  WireFormat format_;
  uint32_t step_ = 0;
  std::map<int, std::map<int, Bytes>> parts_;  // By bucket, then server.
  Traffic traffic_;
};

}  // namespace

std::unique_ptr<Exchange> make_server_exchange(const Group& group, const WireFormat& format) {
  return std::make_unique<ServerExchange>(group, format);
}

}  // namespace trainctl
