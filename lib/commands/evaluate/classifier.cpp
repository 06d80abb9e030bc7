#include "lib/commands/evaluate/classifier.h"

#include <algorithm>
#include <numeric>

#include "data/sharding.h"
#include "lib/base/os/machine.h"
#include "lib/base/text/progress.h"
#include "lib/base/text/terminal.h"
#include "lib/training/replica/footprint.h"
#include "lib/training/replica/views.h"

namespace trainctl {

void classify(const TrainedModel& model, const Dataset& dataset, const InferenceOptions& options,
              const Hardware& hardware, const LogitsVisitor& visit) {
  const int threads = options.threads.value_or(core_pool().cores);
  std::unique_ptr<Device> device =
      options.gpu ? hardware.checked_gpu({*options.gpu, true}, {model.card.spec}) : hardware.cpu(threads);
  Shape batch = model.card.spec.image;
  // With very many classes, a batch's logits and their copies would dwarf the model.
  constexpr int64_t kMostLogits = 32 << 20;
  batch.n = static_cast<int>(
      std::min<int64_t>({options.batch_size, dataset.size(), kMostLogits / model.graph.classes()}));
  const int tta = options.tta.value_or(model.card.tta);
  if (tta == kMostTta && std::min(batch.h, batch.w) == 1)
    refuse("images of one pixel cannot be shifted. Use --tta 1");
  const PlanOptions plan{.training = false,
                         .batch = batch.n,
                         .pixels = model.card.normalization.as_statistics(),
                         .target = device->info().target};
  check_fits(model.graph, plan, device->free_bytes());
  Replica replica(std::move(device), model.graph, plan);
  replica.load(model.state);

  Loader loader(dataset, validation_shard(dataset.size(), {}), batch, {.resizing = model.card.resizing},
                threads);
  Progress progress(terminal_width());
  const size_t classes = model.graph.classes();
  for (int64_t done = 0; done < dataset.size();) {
    Batch& next = loader.next();
    std::vector<bool> is_read;
    // The data's labels need not be the model's outputs.
    for (ExampleInfo& example : next.examples) is_read.push_back(std::exchange(example.label, 0) >= 0);
    const std::vector<float> logits = logits_over_views(replica, next, tta);
    progress.erase_bar();
    for (int row = 0; row < batch.n && done < dataset.size(); ++row)
      visit(done++, std::span(logits).subspan(row * classes, is_read[row] ? classes : 0));
    finish_output();
    progress.images(done, dataset.size());
  }
}

std::vector<int> likeliest_classes(std::span<const float> logits, size_t count) {
  std::vector<int> ranking(logits.size());
  std::iota(ranking.begin(), ranking.end(), 0);
  const auto end = ranking.begin() + static_cast<ptrdiff_t>(std::min(count, ranking.size()));
  std::partial_sort(ranking.begin(), end, ranking.end(),
                    [&](int a, int b) { return std::pair(-logits[a], a) < std::pair(-logits[b], b); });
  return {ranking.begin(), end};
}

}  // namespace trainctl
