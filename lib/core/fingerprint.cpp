#include "lib/core/fingerprint.h"

#include <xxhash.h>

namespace trainctl {

uint64_t fingerprint(ByteSpan bytes, uint64_t previous) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), previous);
}

}  // namespace trainctl
