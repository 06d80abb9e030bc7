#pragma once

#include <span>
#include <string>
#include <vector>

#include "lib/core/shape.h"

namespace trainctl {

struct Init {
  enum class Kind { constant, normal, uniform };
  Kind kind = Kind::constant;
  float scale = 0;  ///< The value, the deviation or the bound.
};

/// A named slice of a flat float32 buffer.
struct Parameter {
  std::string name;
  std::vector<int64_t> dims;  ///< PyTorch's.
  Shape shape;                ///< Ours: filters are channels-last.
  Init init;
  int64_t offset = 0;  ///< In elements.
  int stage = 0;
  float rate_factor = 1;

  int64_t count() const { return shape.elements(); }
  /// As a matrix of output channels by the rest; a vector is one row.
  int rows() const { return dims.size() > 1 ? static_cast<int>(dims.front()) : 1; }
  bool decays() const { return !name.ends_with("bias"); }
};

/// The slices of one flat buffer. They lie in the reverse of the order in which they were added, which is the
/// order in which backward finishes them, so that a bucket of gradients is one range.
class ParameterTable {
 public:
  /// Slices start at multiples of this many elements, which suits SIMD loads and cuDNN.
  static constexpr int64_t kAlignment = 16;

  int add(Parameter parameter);
  void assign_offsets();
  /// One for each stage.
  void set_rate_factors(const std::vector<double>& factors);

  const Parameter& operator[](int index) const { return entries_.at(index); }
  const std::vector<Parameter>& entries() const { return entries_; }
  /// The buffer's length, with padding.
  int64_t flat_size() const { return flat_size_; }
  int64_t count() const;

  std::vector<float> initial_values(uint64_t seed) const;

 private:
  std::vector<Parameter> entries_;
  int64_t flat_size_ = 0;
};

/// Copies a tensor out of, or into, a flat buffer, in PyTorch's element order.
std::vector<float> extract_tensor(const Parameter& parameter, std::span<const float> flat);
void insert_tensor(const Parameter& parameter, std::span<const float> values, std::span<float> flat);

}  // namespace trainctl
