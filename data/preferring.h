#pragma once

#include <algorithm>
#include <functional>
#include <vector>

namespace trainctl {

/// Drops the candidates that are not better, unless none is.
template <class T, class Predicate>
void prefer(std::vector<T>& candidates, const Predicate& is_better) {
  if (std::ranges::any_of(candidates, is_better)) std::erase_if(candidates, std::not_fn(is_better));
}

}  // namespace trainctl
