#include "lib/graph/parameters.h"

#include "lib/core/fingerprint.h"
#include "lib/core/random.h"

namespace trainctl {
namespace {

/// Calls visit(index in PyTorch's order, index in the flat buffer).
template <class Visit>
void for_each_element(const Parameter& parameter, Visit visit) {
  const Shape& shape = parameter.shape;
  const int64_t taps = int64_t{shape.h} * shape.w;
  int64_t theirs = 0;
  for (int64_t output = 0; output < shape.n; ++output) {
    for (int64_t input = 0; input < shape.c; ++input) {
      for (int64_t tap = 0; tap < taps; ++tap) {
        visit(theirs++, parameter.offset + (output * taps + tap) * shape.c + input);
      }
    }
  }
}

float draw(const Init& init, Random& random) {
  switch (init.kind) {
    case Init::Kind::normal: return init.scale * random.normal();
    case Init::Kind::uniform: return random.uniform(-init.scale, init.scale);
    case Init::Kind::constant: break;
  }
  return init.scale;
}

}  // namespace

int ParameterTable::add(Parameter parameter) {
  entries_.push_back(std::move(parameter));
  return static_cast<int>(entries_.size()) - 1;
}

void ParameterTable::assign_offsets() {
  flat_size_ = 0;
  for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry) {
    entry->offset = flat_size_;
    flat_size_ += round_up(entry->count(), kAlignment);
  }
}

void ParameterTable::set_rate_factors(const std::vector<double>& factors) {
  for (Parameter& entry : entries_) entry.rate_factor = static_cast<float>(factors.at(entry.stage));
}

int64_t ParameterTable::count() const {
  int64_t total = 0;
  for (const Parameter& entry : entries_) total += entry.count();
  return total;
}

std::vector<float> ParameterTable::initial_values(uint64_t seed) const {
  std::vector<float> flat(flat_size_);
  for (const Parameter& entry : entries_) {
    Random random = Random(seed, Purpose::weights).fork(fingerprint(bytes_of(entry.name)));
    for (int64_t i = 0; i < entry.count(); ++i) flat[entry.offset + i] = draw(entry.init, random);
  }
  return flat;
}

std::vector<float> extract_tensor(const Parameter& parameter, std::span<const float> flat) {
  std::vector<float> values(parameter.count());
  for_each_element(parameter, [&](int64_t theirs, int64_t ours) { values[theirs] = flat[ours]; });
  return values;
}

void insert_tensor(const Parameter& parameter, std::span<const float> values, std::span<float> flat) {
  for_each_element(parameter, [&](int64_t theirs, int64_t ours) { flat[ours] = values[theirs]; });
}

}  // namespace trainctl
