#pragma once

#include "lib/commands/explain/answer.h"
#include "lib/training/config/resolve.h"

namespace trainctl {

/// The uncompressed run, every codec with the typed flags that are its own, local steps, and whatever else
/// --gc-type auto could choose. Costs are left empty.
std::vector<Candidate> candidates_of(const Settings& plain, const Settings& typed, const Facts& facts);

/// The uncompressed one, and the one that `typed` itself describes, if that is another.
std::vector<Candidate> typed_candidates(const Settings& plain, const Settings& typed, const Facts& facts);

}  // namespace trainctl
