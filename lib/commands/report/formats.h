#pragma once

#include "lib/commands/report/compare.h"

namespace trainctl {

struct Presentation {
  bool in_rows = false;  ///< Even where columns would fit.
  std::string caption;
  bool is_narrow = false;  ///< For one column of a two-column page.
};

/// The methods and the warnings.
std::vector<std::string> remarks(const Comparison& comparison);

std::string as_text(const Comparison& comparison, const Presentation& presentation = {});
std::string as_markdown(const Comparison& comparison, const Presentation& presentation = {});
/// Numbers alone, with no findings or warnings.
std::string as_csv(const Comparison& comparison, const Presentation& presentation = {});
std::string as_json(const Comparison& comparison);

}  // namespace trainctl
