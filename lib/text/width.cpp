#include "lib/text/width.h"

#include <fmt/core.h>
#include <utf8proc.h>

namespace trainctl {
namespace {

/// Takes a character off the front, and returns its cells. Unlike wcwidth, this asks no locale.
size_t take_character(std::string_view& text) {
  utf8proc_int32_t character = 0;
  const utf8proc_ssize_t bytes =
      utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &character);
  text.remove_prefix(bytes > 0 ? bytes : 1);
  return bytes > 0 ? utf8proc_charwidth(character) : 1;  // A stray byte shows as U+FFFD.
}

}  // namespace

size_t display_width(std::string_view text) {
  size_t cells = 0;
  while (!text.empty()) cells += take_character(text);
  return cells;
}

std::string_view first_cells(std::string_view text, size_t cells) {
  size_t used = 0;
  for (std::string_view rest = text; !rest.empty();) {
    const size_t start = text.size() - rest.size();
    used += take_character(rest);
    if (used > cells) return text.substr(0, start);
  }
  return text;
}

std::string as_utf8(std::string_view text) {
  std::string spelled;
  while (!text.empty()) {
    const std::string_view rest = text;
    take_character(text);
    const auto first = static_cast<unsigned char>(rest.front());
    const size_t bytes = rest.size() - text.size();
    spelled +=
        bytes == 1 && first >= 0x80 ? fmt::format("\\x{:02X}", first) : std::string(rest.substr(0, bytes));
  }
  return spelled;
}

}  // namespace trainctl
