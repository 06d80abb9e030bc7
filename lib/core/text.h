#pragma once

#include <charconv>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace trainctl {

std::string_view trimmed(std::string_view text);
std::string lower_case(std::string_view text);
/// With control characters, which could move a terminal's cursor or break a row, turned into spaces.
std::string printable(std::string_view text);

/// The trimmed pieces between any of `separators`; empty pieces stay.
std::vector<std::string> split(std::string_view text, std::string_view separators);

/// The trimmed lines of a UTF-8 file as editors save it: with or without a BOM, with any line ending.
std::vector<std::string> read_lines(const std::filesystem::path& path);

/// Nothing unless the whole text is one number.
template <class T>
std::optional<T> parse_number(std::string_view text) {
  text = trimmed(text);
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

/// " Did you mean X?" for the candidate nearest to a mistyped word, or "" if none is near.
std::string suggestion(std::string_view word, const std::vector<std::string>& candidates);

/// "1 epoch", "2 epochs".
std::string counted(int64_t count, std::string_view noun);
/// 1234567 as "1,234,567".
std::string with_commas(int64_t number);
/// 1500000 as "1.5 MB".
std::string human_bytes(double bytes);

}  // namespace trainctl
