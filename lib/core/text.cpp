#include "lib/core/text.h"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>

#include "lib/core/error.h"
#include "lib/core/files.h"

namespace trainctl {
namespace {

constexpr size_t kTextFileLimit = size_t{16} << 20;

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  const size_t first = text.find_first_not_of(kBlanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kBlanks) - first + 1);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

std::string printable(std::string_view text) {
  std::string safe(text);
  std::replace_if(
      safe.begin(), safe.end(), [](unsigned char letter) { return std::iscntrl(letter) != 0; }, ' ');
  return safe;
}

std::vector<std::string> split(std::string_view text, std::string_view separators) {
  std::vector<std::string> pieces;
  while (true) {
    const size_t end = text.find_first_of(separators);
    pieces.emplace_back(trimmed(text.substr(0, end)));
    if (end == std::string_view::npos) return pieces;
    text.remove_prefix(end + 1);
  }
}

std::vector<std::string> read_lines(const std::filesystem::path& path) {
  const Bytes bytes = read_file(path, kTextFileLimit);
  std::string_view text = text_of(bytes);
  if (text.find('\0') != std::string_view::npos) {
    refuse("{} is not UTF-8 text (it may be UTF-16). Save it as UTF-8", path.string());
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  return split(text, text.find('\n') == std::string_view::npos ? "\r" : "\n");
}

std::string suggestion(std::string_view word, const std::vector<std::string>& candidates) {
  std::string nearest;
  size_t best = 2 + word.size() / 5;
  for (const std::string& candidate : candidates) {
    const size_t distance = edit_distance(lower_case(word), candidate);
    if (distance < best || (distance == best && nearest.empty())) {
      best = distance;
      nearest = candidate;
    }
  }
  return nearest.empty() ? "" : fmt::format(" Did you mean {}?", nearest);
}

std::string with_commas(int64_t number) {
  if (number < 1000) return std::to_string(number);
  return fmt::format("{},{:03}", with_commas(number / 1000), number % 1000);
}

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", with_commas(count), noun, count == 1 ? "" : "s");
}

std::string human_bytes(double bytes) {
  if (bytes < 1000) return fmt::format("{:.0f} B", bytes);
  for (const char* unit : {"kB", "MB", "GB"}) {
    bytes /= 1000;
    if (bytes < 1000) return fmt::format("{:.1f} {}", bytes, unit);
  }
  return fmt::format("{:.1f} TB", bytes / 1000);
}

}  // namespace trainctl
