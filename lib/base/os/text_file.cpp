#include "lib/base/os/text_file.h"

#include <algorithm>
#include <boost/algorithm/string/erase.hpp>
#include <boost/algorithm/string/replace.hpp>
#include <boost/locale/encoding_utf.hpp>
#include "lib/base/core/error.h"
#include "lib/base/text/text.h"

namespace trainctl {

namespace {

/// Windows PowerShell and Excel's "Unicode text" write UTF-16, after a mark of its byte order.
std::string from_utf16(const std::string& text, const fs::path& path) {
  std::vector<char16_t> units = values_of<char16_t>(bytes_of(text));
  for (char16_t& unit : units) unit = text[0] == '\xFE' ? static_cast<char16_t>(unit << 8 | unit >> 8) : unit;
  try {
    return boost::locale::conv::utf_to_utf<char>(units.data(), units.data() + units.size(),
                                                 boost::locale::conv::stop);
  } catch (const boost::locale::conv::conversion_error&) {
    refuse("{} is damaged UTF-16 text. Save it again, as UTF-8", path.string());
  }
}

}  // namespace

std::string read_utf8(const fs::path& path, size_t most_bytes) {
  std::string text(text_of(read_file(path, most_bytes)));
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) text = from_utf16(text, path);
  if (text.find('\0') != std::string::npos)
    refuse("{} is not UTF-8 text, nor UTF-16 with a byte order mark. Save it as UTF-8", path.string());
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  boost::replace_all(text, "\r\n", "\n");
  std::replace(text.begin(), text.end(), '\r', '\n');
  return text;
}

std::vector<std::string> read_lines(const fs::path& path) {
  return split(read_utf8(path, size_t{1} << 20), "\n");
}

std::string with_plain_blanks(std::string text) {
  boost::replace_all(text, "\u00A0", " ");
  for (const char* unseen : {"\u200B", "\uFEFF"}) boost::erase_all(text, unseen);
  return text;
}

}  // namespace trainctl
