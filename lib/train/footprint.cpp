#include "lib/train/footprint.h"

#include "lib/core/error.h"
#include "lib/core/text.h"

namespace trainctl {

size_t planned_bytes(const Graph& graph, const PlanOptions& options) {
  // The loader holds three batches. Training keeps gradients, momentum and the host's copies for saving.
  const size_t copies_of_weights = options.training ? 6 : 3;
  const Program program = plan(graph, options);
  return program.arena_bytes + 4 * program.input_bytes +
         copies_of_weights * graph.parameters.flat_size() * sizeof(float);
}

void check_fits(const Graph& graph, PlanOptions options, size_t available, int passes) {
  const size_t usable = available / 10 * 9;  // The rest is for workspaces and libraries.
  const size_t needed = planned_bytes(graph, options);
  if (needed <= usable) return;
  int fitting = 1;
  while (2 * fitting < options.batch) fitting *= 2;
  options.norm_groups = 1;
  for (options.batch = fitting; options.batch > 0 && planned_bytes(graph, options) > usable;)
    options.batch /= 2;
  refuse("this model and batch need {} of memory on each device, which has {} to spare. {}",
         human_bytes(static_cast<double>(needed)), human_bytes(static_cast<double>(usable)),
         options.batch > 0 ? fmt::format("--batch-size {} would fit", options.batch * passes)
                           : "Choose a smaller --network or --image-shape");
}

}  // namespace trainctl
