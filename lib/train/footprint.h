#pragma once

#include "lib/plan/program.h"

namespace trainctl {

/// The memory that one replica is planned to take: its arena, its batches, and the flat buffers.
size_t planned_bytes(const Graph& graph, const PlanOptions& options);

/// Refuses, with a batch that would fit, unless the replica fits in `available` bytes. The user's
/// --batch-size is `passes` times the replica's.
void check_fits(const Graph& graph, PlanOptions options, size_t available, int passes = 1);

}  // namespace trainctl
