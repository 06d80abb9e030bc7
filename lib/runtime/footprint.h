#pragma once

#include "lib/plan/program.h"

namespace trainctl {

/// The memory that one replica is planned to take: its arena, its batches, and the flat buffers.
size_t planned_bytes(const Graph& graph, const PlanOptions& options);

/// Refuses, with a batch that would fit, unless the replica fits in `available` bytes. A worker's
/// --batch-size is shared by `devices`.
void check_fits(const Graph& graph, PlanOptions options, size_t available, int devices = 1);

/// Turns on what makes a plan faster for more memory, if half of `available` is enough.
void spend_spare_memory(const Graph& graph, PlanOptions& options, size_t available);

}  // namespace trainctl
