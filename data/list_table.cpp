#include "data/list_table.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "data/preferring.h"
#include "lib/base/os/text_file.h"
#include "lib/base/text/composed.h"
#include "lib/base/text/json.h"
#include "lib/base/text/text.h"

namespace trainctl {
namespace {

constexpr size_t kMostListBytes = size_t{256} << 20;
constexpr size_t kSampledRows = 50;
/// Lines that may stand above a header.
constexpr int kMostTitles = 3;
// Headings, in the order in which they are preferred.
constexpr std::string_view kLabelHeadings =
    "label labels class class_name classname category target species breed diagnosis class_id classid "
    "category_id label_id";
constexpr std::string_view kSplitHeadings = "split set subset usage partition data_set dataset";
constexpr std::string_view kFileHeadings =
    "file filename file_name filepath file_path path image image_name image_path image_id imageid img id "
    "name";

std::string heading_of(const std::string& cell) {
  std::string heading = lower_case(cell);
  std::replace(heading.begin(), heading.end(), ' ', '_');
  return heading;
}

/// As pandas and R head the numbers of their rows.
bool heads_row_numbers(const std::string& cell) {
  const std::string heading = heading_of(cell);
  return heading.empty() || heading.starts_with("unnamed:") || heading == "index";
}

bool is_number(const std::string& cell) { return parse_number<double>(cell).has_value(); }

/// Empties the first lines that are not blank. Their line ends stay, so that later lines keep their numbers.
std::string without_first_lines(std::string text, int lines) {
  for (size_t at = 0; lines > 0 && (at = text.find_first_not_of(" \t\n,;", at)) != std::string::npos;
       --lines) {
    const size_t start = text.rfind('\n', at) + 1;
    text.erase(start, text.find('\n', at) - start);
    at = start;
  }
  return text;
}

/// Hugging Face's metadata.jsonl. The first object's keys are the header.
Csv table_of_json_lines(const std::string& text, const std::string& source) {
  Csv csv;
  for (size_t line = 0; const std::string& content : split(text, "\n")) {
    const std::string place = fmt::format("{}, line {}", source, ++line);
    if (content.empty()) continue;
    check_json_size(content, place);
    const Json object = Json::parse(content, nullptr, false);
    if (!object.is_object())
      refuse("{} is not a JSON object. Give each image one, on a line of its own", place);
    if (csv.rows.empty()) {
      csv = {{CsvRow()}, {line}};
      for (const auto& item : object.items()) csv.rows.front().push_back(item.key());
    }
    CsvRow row;
    for (const std::string& key : csv.rows.front()) row.push_back(as_typed(object.value(key, Json()), ""));
    csv.rows.push_back(std::move(row));
    csv.lines.push_back(line);
  }
  return csv;
}

/// ImageNet's solutions give a class and then the corners of its box, once for each object.
std::string without_boxes(const std::string& label) {
  constexpr size_t kWordsABox = 5;
  const std::vector<std::string> words = split(label, " ");
  for (size_t i = 0; i < words.size(); ++i) {
    if (words.size() % kWordsABox != 0 || (i % kWordsABox == 0 ? words[i] != words[0] : !is_number(words[i])))
      return label;
  }
  return words.front();
}

/// "1.0" beside "1" is that label, and so is an accent that follows its letter. The shortest spelling stays.
void unify_spellings(std::vector<std::string>& labels) {
  std::map<std::string, std::string> spelling_of;
  for (const std::string& label : labels) spelling_of.emplace(label, label);
  const auto meaning_of_label = [](const std::string& label) {
    const size_t point = label.find('.');
    const bool is_whole = is_number(label) && point != std::string::npos &&
                          label.find_first_not_of('0', point + 1) == std::string::npos;
    return is_whole ? label.substr(0, point) : composed(label);
  };
  std::map<std::string, std::string> shortest;
  for (const auto& entry : spelling_of) {
    std::string& kept = shortest.try_emplace(meaning_of_label(entry.first), entry.first).first->second;
    if (entry.first.size() < kept.size()) kept = entry.first;
  }
  for (auto& [label, spelling] : spelling_of) spelling = shortest.at(meaning_of_label(label));
  for (std::string& label : labels) label = spelling_of.at(label);
}

/// Whether the label is several of the others, as "hat red" is beside "hat" and "red".
bool joins_labels(const std::string& label, const std::set<std::string>& all) {
  return std::ranges::any_of(std::array{" ", ",;|"}, [&](const char* separators) {
    const std::vector<std::string> pieces = split(label, separators);
    return pieces.size() > 1 && std::ranges::all_of(pieces, [&](const std::string& piece) {
             return !piece.empty() && all.contains(piece);
           });
  });
}

}  // namespace

ListTable::ListTable(fs::path path, const std::string& label_column, const ImageNamed& image_named)
    : path_(std::move(path)) {
  const std::string text = with_plain_blanks(read_utf8(path_, kMostListBytes));
  if (lower_case(path_.extension().string()) == ".jsonl") {
    take(table_of_json_lines(text, path_.string()), image_named);
  } else {
    take(parse_csv(text), image_named);
    for (int titles = 1; titles <= kMostTitles && (!names_images() || has_title_for_header(image_named));
         ++titles)
      take(parse_csv(without_first_lines(text, titles)), image_named);
  }
  if (names_images()) find_label_column(label_column);
}

void ListTable::take(Csv csv, const ImageNamed& image_named) {
  csv_ = std::move(csv);
  header_.clear();
  file_column_.reset();
  rival_columns_.clear();
  find_file_column(image_named);
}

bool ListTable::has_title_for_header(const ImageNamed& image_named) const {
  const bool has_one_cell = std::ssize(header_) - std::ranges::count(header_, "") == 1;
  return has_one_cell && (csv_.rows.front().size() > 1 || image_named(file_of(0)) == nullptr);
}

const std::string& ListTable::cell(size_t row, std::optional<size_t> column) const {
  static const std::string kNone;
  return column && *column < csv_.rows[row].size() ? csv_.rows[row][*column] : kNone;
}

size_t ListTable::columns() const { return has_header() ? header_.size() : csv_.rows.front().size(); }

std::string ListTable::name_of(size_t column) const {
  return column < header_.size() && !header_[column].empty() ? header_[column] : std::to_string(column + 1);
}

std::string ListTable::columns_text() const {
  const std::string labels = label_column_            ? "column " + name_of(*label_column_)
                             : !flag_columns_.empty() ? "the headings"
                                                      : "the files' folders";
  return fmt::format("files in column {}, and labels in {}", name_of(file_column_.value()), labels);
}

std::optional<size_t> ListTable::column_headed(std::string_view headings) const {
  for (const std::string& heading : split(headings, " ")) {
    for (size_t column = 0; column < header_.size(); ++column) {
      if (column != file_column_ && heading_of(header_[column]) == heading) return column;
    }
  }
  return std::nullopt;
}

void ListTable::find_file_column(const ImageNamed& image_named) {
  struct Naming {
    size_t column;
    std::vector<const std::string*> images;  // Of the sampled rows.
    // A label or a row's number can happen to be an image's name, but names fewer images, or lacks an
    // extension.
    std::pair<size_t, bool> strength;
  };
  std::vector<Naming> namings;
  for (size_t column = 0; rows() > 0 && column < columns(); ++column) {
    Naming naming{column};
    for (size_t row = 0; row < std::min(kSampledRows, rows()); ++row) {
      const std::string* image = naming.images.emplace_back(image_named(cell(row, column)));
      if (image != nullptr && fs::path(cell(row, column)).has_extension()) naming.strength.second = true;
    }
    std::set distinct(naming.images.begin(), naming.images.end());
    distinct.erase(nullptr);
    naming.strength.first = distinct.size();
    if (!distinct.empty()) namings.push_back(std::move(naming));
  }
  if (namings.empty()) return;
  const auto is_headed = [&](const Naming& naming) {
    // A first row whose file is missing still looks like a file's name, and no heading does.
    const std::string& first = cell(0, naming.column);
    return naming.images.front() == nullptr && !fs::path(first).has_extension() &&
           !parse_number<int64_t>(first);
  };
  const auto heads_files = [&](const Naming& n) {
    return has_word(kFileHeadings, heading_of(cell(0, n.column)));
  };
  if (std::ranges::any_of(namings, heads_files))
    prefer(namings, [&](const Naming& n) { return !heads_row_numbers(cell(0, n.column)); });
  const auto strongest = std::ranges::max(namings, {}, &Naming::strength).strength;
  prefer(namings, [&](const Naming& n) { return n.strength == strongest; });
  prefer(namings, [&](const Naming& n) { return !heads_row_numbers(cell(0, n.column)); });
  prefer(namings, heads_files);

  file_column_ = namings.front().column;
  for (const Naming& naming : namings) {
    if (naming.images != namings.front().images) rival_columns_.push_back(naming.column);
  }
  if (!is_headed(namings.front())) return;
  header_ = csv_.rows.front();
  csv_.rows.erase(csv_.rows.begin());
  csv_.lines.erase(csv_.lines.begin());
}

void ListTable::find_label_column(const std::string& asked) {
  const size_t file = file_column_.value();
  split_column_ = column_headed(kSplitHeadings);
  if (split_of(0).role == SplitName::Role::none) split_column_.reset();
  if (!asked.empty()) {
    const size_t number = parse_number<size_t>(asked).value_or(0);
    label_column_ = column_headed(heading_of(asked));
    if (!label_column_ && number >= 1 && number <= columns()) label_column_ = number - 1;
    std::erase(rival_columns_, label_column_);
    return;
  }
  label_column_ = column_headed(kLabelHeadings);
  std::erase(rival_columns_, label_column_);
  if (label_column_ || columns() == 1) return;
  if (!has_header()) {
    label_column_ = file + 1 < columns() ? file + 1 : file - 1;
    label_has_words_ = csv_.separator == ' ' && label_column_ > file;
    return;
  }
  std::vector<size_t> others;
  for (size_t column = 0; column < header_.size(); ++column) {
    if (column != file && column != split_column_ && !heads_row_numbers(header_[column]))
      others.push_back(column);
  }
  const auto holds_flags = [&](size_t column) {
    for (size_t row = 0; row < rows(); ++row) {
      const double flag = parse_number<double>(cell(row, column)).value_or(-1);
      if (flag != 0 && flag != 1) return false;
    }
    return true;
  };
  if (others.size() == 1) label_column_ = others.front();
  if (others.size() > 1 && std::ranges::all_of(others, holds_flags)) flag_columns_ = others;
}

void ListTable::check_row(size_t row) const {
  const CsvRow& cells = csv_.rows[row];
  if (cell(row, label_column_).find('\n') != std::string::npos ||
      file_of(row).find('\n') != std::string::npos)
    refuse("{}, line {}: a quotation mark opens a cell, and none closes it on that line. Add or remove one",
           path_.string(), csv_.lines[row]);
  const auto past_header = std::span(cells).subspan(std::min(cells.size(), header_.size()));
  const bool has_more =
      std::ranges::any_of(past_header, [](const std::string& more) { return !more.empty(); });
  if (has_header() && has_more)
    refuse(
        "{}, line {}: it has {} cells, and the header has {}. Put quotation marks around a cell that holds "
        "\"{}\"",
        path_.string(), csv_.lines[row], cells.size(), header_.size(), csv_.separator);
}

std::string ListTable::flagged_label(size_t row) const {
  std::vector<std::string> flagged;
  for (const size_t column : flag_columns_) {
    if (parse_number<double>(cell(row, column)) == 1.0) flagged.push_back(header_[column]);
  }
  if (flagged.size() > 1)
    refuse(
        "{}, line {}: it gives {} several labels, {}. A classifier takes one, so keep one for each image, or "
        "pass one heading as --label-column",
        path_.string(), csv_.lines[row], file_of(row), some_of(flagged));
  return flagged.empty() ? "" : flagged.front();
}

/// Numbers after a label's words are other columns, unless the rows differ in length, as names do.
std::string ListTable::spaced_label(size_t row, bool takes_whole_rest) const {
  const CsvRow& cells = csv_.rows[row];
  const auto rest = std::span(cells).subspan(std::min(cells.size(), label_column_.value()));
  if (rest.empty() || is_number(rest.front())) return cell(row, label_column_);
  const auto end = takes_whole_rest ? rest.end() : std::ranges::find_if(rest, is_number);
  return fmt::format("{}", fmt::join(rest.begin(), end, " "));
}

std::vector<std::string> ListTable::labels() const {
  if (!rival_columns_.empty())
    refuse(
        "{}: its columns {} and {} both name images, and not the same ones. Give the right one the heading "
        "\"file\"",
        path_.string(), name_of(file_column_.value()), name_of(rival_columns_.front()));
  if (!has_labels()) {
    refuse(
        "{} names images, and it is unclear which of its columns{} holds their labels. Pass its name or "
        "number as --label-column",
        path_.string(), has_header() ? " (" + some_of(header_) + ")" : "");
  }
  const bool is_ragged =
      std::ranges::any_of(csv_.rows, [&](const CsvRow& row) { return row.size() != columns(); });
  std::vector<std::string> all(rows());
  for (size_t row = 0; row < rows(); ++row) {
    check_row(row);
    all[row] = !label_column_     ? flagged_label(row)
               : label_has_words_ ? spaced_label(row, is_ragged)
                                  : without_boxes(cell(row, label_column_));
  }
  unify_spellings(all);
  const std::set distinct(all.begin(), all.end());
  std::map<std::string, std::string> by_letters;
  for (const std::string& label : distinct) {
    std::string letters = lower_case(plainly_composed(label));
    if (letters.size() > 1 && letters.ends_with('.')) letters.pop_back();
    if (const std::string& first = by_letters.try_emplace(letters, label).first->second; first != label)
      refuse(
          "{} has the labels \"{}\" and \"{}\", which differ only in case, width or a final period. "
          "Spell them alike",
          path_.string(), first, label);
    if (!joins_labels(label, distinct)) continue;
    refuse(
        "{}, line {}: \"{}\" is several of the list's other labels. A classifier takes one for each image. "
        "If that is one class, join its words with _",
        path_.string(), csv_.lines[std::ranges::find(all, label) - all.begin()], label);
  }
  return all;
}

}  // namespace trainctl
