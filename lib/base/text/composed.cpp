#include "lib/base/text/composed.h"

#include <utf8proc.h>

#include <cstdlib>
#include <memory>

namespace trainctl {
namespace {

std::string composed_with(const std::string& text, int options) {
  utf8proc_uint8_t* result = nullptr;
  const utf8proc_ssize_t bytes =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &result,
                   static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE | options));
  const std::unique_ptr<utf8proc_uint8_t, decltype(&std::free)> owner(result, &std::free);
  return bytes < 0 ? text : std::string(reinterpret_cast<const char*>(result), bytes);
}

}  // namespace

std::string composed(const std::string& text) { return composed_with(text, 0); }

std::string plainly_composed(const std::string& text) { return composed_with(text, UTF8PROC_COMPAT); }

}  // namespace trainctl
