#pragma once

#include <functional>

#include "data/splits.h"
#include "lib/base/text/csv.h"

namespace trainctl {

/// A list of images as a table: which of its columns mean what, and the label that each row gives.
class ListTable {
 public:
  /// The image that a cell names, or null.
  using ImageNamed = std::function<const std::string*(const std::string& cell)>;

  /// `label_column` is a column's name or its number from 1, or "" to find it.
  ListTable(fs::path path, const std::string& label_column, const ImageNamed& image_named);

  const fs::path& path() const { return path_; }
  bool names_images() const { return file_column_.has_value(); }
  bool has_labels() const { return label_column_ || !flag_columns_.empty(); }
  bool has_header() const { return !header_.empty(); }
  size_t columns() const;
  bool has_splits() const { return split_column_.has_value(); }
  /// For the user: which columns were taken.
  std::string columns_text() const;

  size_t rows() const { return csv_.rows.size(); }
  const std::string& file_of(size_t row) const { return cell(row, file_column_); }
  SplitName split_of(size_t row) const { return split_name(cell(row, split_column_)); }
  /// One for each row, and "" where a row has none. Two spellings of one label become one. Refuses where a
  /// row or a column can be read in several ways.
  std::vector<std::string> labels() const;

 private:
  const std::string& cell(size_t row, std::optional<size_t> column) const;
  std::string name_of(size_t column) const;
  std::optional<size_t> column_headed(std::string_view headings) const;
  void take(Csv csv, const ImageNamed& image_named);
  bool has_title_for_header(const ImageNamed& image_named) const;
  void find_file_column(const ImageNamed& image_named);
  void find_label_column(const std::string& asked);
  void check_row(size_t row) const;
  std::string flagged_label(size_t row) const;
  std::string spaced_label(size_t row, bool takes_whole_rest) const;

  fs::path path_;
  Csv csv_;  // Without its header.
  CsvRow header_;
  std::optional<size_t> file_column_, label_column_, split_column_;
  std::vector<size_t> rival_columns_;  // Other columns that name as many images as file_column_.
  std::vector<size_t> flag_columns_;   // In place of label_column_: one for each class, with a 1 in its rows.
  bool label_has_words_ = false;       // Spaces part the cells, so a label may go on past its column.
};

}  // namespace trainctl
