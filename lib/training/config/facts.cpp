#include "lib/training/config/facts.h"

#include "lib/base/core/fingerprint.h"

namespace trainctl {

DataSummary summarize(const Data& data) {
  const uint64_t both = fingerprint(bytes_of_value(data.val->fingerprint()), data.train->fingerprint());
  return {data.name,
          data.train->size(),
          data.val->size(),
          data.class_names,
          hexadecimal(both),
          data.notices,
          std::ssize(data.problems),
          data.train->is_large(),
          data.streams,
          data.train->class_counts(data.class_names.size()),
          data.train->typical_aspect(),
          data.held_out,
          hexadecimal(data.content.value_or(both)),
          hexadecimal(data.val->fingerprint()),
          data.test ? data.test->size() : 0,
          data.validates_on_test,
          data.holds_nothing_out,
          data.has_seen_images,
          data.trained_on,
          data.pixel_range,
          data.test ? hexadecimal(data.test->fingerprint()) : ""};
}

}  // namespace trainctl
