#include "data/sharding.h"

#include <numeric>
#include <utility>

#include "lib/core/random.h"

namespace trainctl {

std::vector<int64_t> epoch_order(int64_t examples, bool shuffle, uint64_t seed, int epoch) {
  std::vector<int64_t> order(examples);
  std::iota(order.begin(), order.end(), 0);
  // Not std::shuffle, whose result differs between standard libraries.
  Random random = Random(seed, Purpose::order).fork(epoch);
  for (int64_t left = examples; shuffle && left > 1; --left)
    std::swap(order[left - 1], order[random.below(left)]);
  return order;
}

std::vector<int64_t> training_shard(const std::vector<int64_t>& order, int global_batch, Shard shard,
                                    int64_t first_step) {
  const int64_t share = global_batch / shard.count;
  std::vector<int64_t> mine;
  for (int64_t step = first_step; step < std::ssize(order) / global_batch; ++step) {
    const auto first = order.begin() + step * global_batch + shard.index * share;
    mine.insert(mine.end(), first, first + share);
  }
  return mine;
}

std::vector<int64_t> validation_shard(int64_t examples, Shard shard) {
  const int64_t first = examples * shard.index / shard.count;
  std::vector<int64_t> mine(examples * (shard.index + 1) / shard.count - first);
  std::iota(mine.begin(), mine.end(), first);
  return mine;
}

}  // namespace trainctl
