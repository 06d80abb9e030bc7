#include "lib/runtime/footprint.h"

#include <bit>

#include "lib/core/error.h"
#include "lib/text/units.h"

namespace trainctl {

size_t planned_bytes(const Graph& graph, const PlanOptions& options) {
  // The loader holds three batches. Training keeps gradients, momentum and the host's copies for saving.
  const size_t copies_of_weights = options.training ? 6 : 3;
  const Program program = plan(graph, options);
  return program.arena_bytes + program.dataset_bytes + 4 * program.input_bytes +
         copies_of_weights * graph.parameters.flat_size() * sizeof(float);
}

void check_fits(const Graph& graph, PlanOptions options, size_t available, int devices) {
  // Views and messages count a buffer's elements in 32 bits.
  constexpr int64_t kMostParameters = 1'000'000'000;
  if (graph.parameters.count() > kMostParameters) {
    refuse(
        "this model has {} parameters, past the limit of {}. Choose a smaller --network, --growth-rate or "
        "--num-classes",
        with_commas(graph.parameters.count()), with_commas(kMostParameters));
  }
  const size_t usable = available / 10 * 9;  // The rest is for workspaces and libraries.
  const size_t needed = planned_bytes(graph, options);
  if (needed <= usable) return;
  const int asked = options.batch;
  options.norm_groups = 1;
  options.batch = static_cast<int>(std::bit_ceil(static_cast<unsigned>(asked)) / 2);
  while (options.batch > 0 && planned_bytes(graph, options) > usable) options.batch /= 2;
  std::string remedy = "Choose a smaller --network or --image-shape";
  if (options.batch > 0)
    remedy = fmt::format("--batch-size {} would fit", options.batch * options.passes * devices);
  if (options.batch > 0 && options.training) {
    while (asked % options.batch != 0) --options.batch;
    remedy +=
        fmt::format(", and so would this batch with --accumulate {}", asked / options.batch * options.passes);
  }
  refuse("this model and batch need {} of memory on each device, which has {} to spare. {}",
         human_bytes(static_cast<double>(needed)), human_bytes(static_cast<double>(usable)), remedy);
}

void spend_spare_memory(const Graph& graph, PlanOptions& options, size_t available) {
  if (options.target.fuses_convolutions) return;
  options.keeps_normalized = true;
  options.keeps_normalized = planned_bytes(graph, options) <= available / 2;
}

}  // namespace trainctl
