#pragma once

#include <unordered_map>

#include "data/list_table.h"

namespace trainctl {

/// The files of a folder whose names say that they may be lists of images.
std::vector<fs::path> list_files_in(const fs::path& folder);

/// Reads CSV files and lists that give the labels of the images under one folder.
class LabelLists {
 public:
  /// `label_column` is a column's name or its number from 1, or "" to find it.
  LabelLists(fs::path top, std::string label_column);

  /// A listing for each split that the list covers; for validation, all of it as one.
  std::vector<Listing> read(const fs::path& list, SplitName::Role role) const;
  /// The same for all files in these folders that turn out to be such lists.
  std::vector<Listing> find(const std::vector<fs::path>& folders) const;
  /// The same for a file whose name gives its split, or else stands for training, if it turns out to be a
  /// list. A list of files alone takes their folders for labels.
  std::vector<Listing> read_split(const fs::path& file) const;

 private:
  /// The images that a cell could mean, by their paths or names, with or without the extension.
  std::vector<const std::string*> matches(std::string cell, SplitName split) const;
  ListTable open(const fs::path& list, SplitName split) const;
  /// Nothing for a file that names no image, or for a note that cannot be read.
  std::optional<ListTable> open_any(const fs::path& file, SplitName split) const;
  /// `split` is what the list's name or its folder says.
  std::vector<Listing> listings(const ListTable& table, const std::vector<std::string>& labels,
                                SplitName split, bool keeps_together) const;

  fs::path top_;
  std::string label_column_;
  std::vector<std::string> images_;
  std::unordered_map<std::string_view, const std::string*> by_path_;
  std::unordered_multimap<std::string, const std::string*> by_stem_;  ///< In lower case.
};

}  // namespace trainctl
