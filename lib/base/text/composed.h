#pragma once

#include <string>

namespace trainctl {

/// In Unicode's form NFC, where an accented letter has one spelling. Text that is not UTF-8 stays as it is.
std::string composed(const std::string& text);
/// The same in NFKC, where forms such as full-width letters are the plain ones too.
std::string plainly_composed(const std::string& text);

}  // namespace trainctl
