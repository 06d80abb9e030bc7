#pragma once

#include "lib/report/compare.h"
#include "lib/text/table.h"

namespace trainctl {

/// A section for people, under the columns' names.
Table table_of(const Comparison& comparison, const Section& section);

std::string as_text(const Comparison& comparison);
std::string as_markdown(const Comparison& comparison);
std::string as_latex(const Comparison& comparison);
/// Numbers alone, with no findings or warnings.
std::string as_csv(const Comparison& comparison);
std::string as_json(const Comparison& comparison);

}  // namespace trainctl
