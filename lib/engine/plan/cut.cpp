#include <algorithm>
#include <map>
#include <utility>

#include "lib/base/core/error.h"
#include "lib/engine/backend/operands.h"
#include "lib/engine/plan/passes.h"

namespace trainctl {
namespace {

static_assert(ParameterTable::kAlignment % Bucket::kRowElements == 0);

// Enough buckets for communication to start early, but none so small that latency is all it costs.
constexpr int64_t kBucketsWanted = 8;
constexpr int64_t kSmallestBucket = 32 << 10;
constexpr int64_t kLargestBucket = 2 << 20;

/// Nothing reads a gradient before its bucket is whole, so one launch at the end can widen them all.
void gather_recasts(std::vector<Op>& ops) {
  op::Recast all;
  std::erase_if(ops, [&](const Op& op) {
    const auto* recast = std::get_if<op::Recast>(&op);
    if (recast == nullptr || !is_weight_gradient(op)) return false;
    all.entries.insert(all.entries.end(), recast->entries.begin(), recast->entries.end());
    return true;
  });
  if (!all.entries.empty()) ops.emplace_back(std::move(all));
}

}  // namespace

int64_t wanted_bucket_size(int64_t elements) {
  return std::clamp(elements / kBucketsWanted, kSmallestBucket, kLargestBucket);
}

std::vector<Segment> cut_at_buckets(std::vector<Op> ops, const Graph& graph, bool parts_classifier) {
  // Frozen and fixed parameters lie last, and are in no bucket.
  std::vector<Parameter> trained(graph.parameters.entries().rbegin(), graph.parameters.entries().rend());
  std::erase_if(trained, [&](const Parameter& entry) { return !graph.trains(entry); });
  if (trained.empty()) refuse("no parameter of this network is left to train. Freeze less of it");
  std::map<size_t, size_t>
      last_use;  // From a byte offset in the flat buffers to the last op that touches it.
  for (size_t index = 0; index < ops.size(); ++index) {
    for (const Operand& operand : operands_of(ops[index])) {
      const Space space = operand.view->space;
      if (space == Space::weights || space == Space::gradients) last_use[operand.view->offset] = index;
    }
  }
  const auto end_of = [](const Parameter& entry) {
    return entry.offset + round_up(entry.count(), ParameterTable::kAlignment);
  };
  const int64_t size = end_of(trained.back());
  const int64_t apart = parts_classifier ? end_of(graph.parameters[graph.classifier().weight]) : 0;
  const int64_t wanted = wanted_bucket_size(size - apart);
  std::vector<Segment> segments;
  Bucket bucket;
  size_t begin = 0;
  size_t end = 0;
  for (const Parameter& entry : trained) {
    bucket.slices.push_back({bucket.count, entry.count(), entry.decays, entry.rows()});
    bucket.tensors.push_back({entry.name, entry.dims});
    bucket.count += round_up(entry.count(), ParameterTable::kAlignment);
    const int64_t next = bucket.first + bucket.count;
    const bool is_last = next == size;
    for (auto use = last_use.lower_bound(entry.offset * sizeof(float));
         use != last_use.lower_bound(end_of(entry) * sizeof(float)); ++use)
      end = std::max(end, use->second + 1);
    if (is_last) end = ops.size();
    if (next < apart || (next != apart && bucket.count < wanted && !is_last)) continue;
    segments.push_back(
        {{ops.begin() + static_cast<ptrdiff_t>(begin), ops.begin() + static_cast<ptrdiff_t>(end)},
         std::exchange(bucket, {next, 0, {}})});
    gather_recasts(segments.back().ops);
    begin = end;
  }
  return segments;
}

}  // namespace trainctl
