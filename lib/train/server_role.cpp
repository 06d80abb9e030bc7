#include "lib/train/server_role.h"

#include "lib/config/resolve.h"
#include "lib/kvstore/async.h"

namespace trainctl {
namespace {

/// Only an asynchronous server has a device.
class ServerRole final : public Role {
 public:
  ServerRole(const TrainOptions& options, const Graph& graph, const Group& group, const Hardware& hardware)
      : group_(group), steps_per_epoch_(steps_per_epoch(options)) {
    group.barrier();  // The workers' own, after they have looked at their free memory.
    const std::vector<Bucket> buckets = plan(graph, {}).buckets();
    Track* track = &tracks.emplace_back();
    if (!options.is_asynchronous()) {
      server_ = make_sync_server(group, codec_config(options), buckets, track);
      return;
    }
    device_ = hardware.cpu(1);
    memory_.emplace(*device_);
    for (const Space space : {Space::weights, Space::gradients})
      memory_->allocate(space, graph.parameters.flat_size() * sizeof(float));
    const StoreSite site{*memory_, buckets, update_rule(options), track};
    pieces_ = split_among_servers(site.buckets, group.servers());
    server_ =
        make_async_server(site, {codec_config(options), schedule(options), *options.max_staleness}, group);
  }

  void restore(const Snapshot& state) override {
    restore_summation(server_->summation(), state);
    if (!memory_) return;
    memory_->upload(memory_->whole(Space::weights), bytes_of(state.weights.front()));
    Snapshot::Buffers own = state.optimizer;
    for (int piece = 0; piece < std::ssize(pieces_); ++piece) {
      if (piece % group_.servers() == group_.transport().rank()) continue;
      for (auto& slot : own) std::fill_n(slot.begin() + pieces_[piece].first, pieces_[piece].count, 0.0F);
    }
    restore_optimizer(*memory_, own);
  }

  Snapshot snapshot(bool whole) const override {
    if (!whole) return {};
    return memory_ ? Snapshot{.optimizer = save_optimizer(*memory_)} : save_summation(server_->summation());
  }

  EpochReport train_epoch(int epoch, int64_t first_step, const StepHooks& hooks) override {
    server_->serve_epoch(static_cast<int>((epoch - 1) * steps_per_epoch_ + first_step), hooks);
    return {};
  }

 private:
  Group group_;
  int64_t steps_per_epoch_;
  std::unique_ptr<Device> device_;
  std::optional<Memory> memory_;
  std::vector<Bucket> pieces_;
  std::unique_ptr<Server> server_;
};

}  // namespace

std::unique_ptr<Role> make_server_role(const TrainOptions& options, const Graph& graph, const Group& group,
                                       const Hardware& hardware) {
  return std::make_unique<ServerRole>(options, graph, group, hardware);
}

}  // namespace trainctl
