#include "lib/dist/transport.h"

#include <algorithm>

namespace trainctl {
namespace {

class LocalTransport final : public Transport {
 public:
  LocalTransport(int rank, std::shared_ptr<std::vector<Mailbox>> mailboxes)
      : rank_(rank), mailboxes_(std::move(mailboxes)) {}

  int rank() const override { return rank_; }
  int size() const override { return static_cast<int>(mailboxes_->size()); }
  void send(int to, Channel channel, SharedBytes bytes) override {
    mailboxes_->at(to).deliver({rank_, channel, *bytes});
  }
  std::optional<Message> receive(Channel channel, int source, bool wait) override {
    return mailboxes_->at(rank_).take(channel, source, wait);
  }

 private:
  int rank_;
  std::shared_ptr<std::vector<Mailbox>> mailboxes_;
};

}  // namespace

void Mailbox::deliver(Message message) {
  if (message.channel == Channel::failure) {
    const ByteSpan bytes(message.bytes);
    return poison(Error(load<int32_t>(bytes), std::string(text_of(bytes.subspan(sizeof(int32_t))))));
  }
  const std::scoped_lock lock(mutex_);
  messages_.push_back(std::move(message));
  changed_.notify_all();
}

void Mailbox::poison(const Error& error) {
  const std::scoped_lock lock(mutex_);
  if (!failure_) failure_ = error;
  changed_.notify_all();
}

std::optional<Message> Mailbox::take(Channel channel, int source, bool wait) {
  std::unique_lock lock(mutex_);
  while (true) {
    if (failure_) throw Error(*failure_);
    const auto found = std::find_if(messages_.begin(), messages_.end(), [&](const Message& message) {
      return message.channel == channel && (source == kAnyRank || message.source == source);
    });
    if (found != messages_.end()) {
      Message message = std::move(*found);
      messages_.erase(found);
      return message;
    }
    if (!wait) return std::nullopt;
    changed_.wait(lock);
  }
}

void Transport::announce_failure(const std::exception& error) {
  Bytes bytes = copy_of(bytes_of_value(int32_t{exit_status_of(error)}));
  append(bytes, bytes_of(std::string_view(error.what())));
  const SharedBytes shared = share(std::move(bytes));
  if (rank() != 0) return send(0, Channel::failure, shared);
  for (int other = 1; other < size(); ++other) send(other, Channel::failure, shared);
}

std::vector<std::unique_ptr<Transport>> make_local_transports(int ranks) {
  const auto mailboxes = std::make_shared<std::vector<Mailbox>>(ranks);
  std::vector<std::unique_ptr<Transport>> transports(ranks);
  for (int rank = 0; rank < ranks; ++rank)
    transports[rank] = std::make_unique<LocalTransport>(rank, mailboxes);
  return transports;
}

}  // namespace trainctl
