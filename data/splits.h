#pragma once

#include <map>
#include <optional>

#include "data/dataset.h"
#include "lib/base/os/files.h"

// Which images of a folder are for training and which for validation, and where their labels are.
namespace trainctl {

/// What a folder, a list or a cell is called.
struct SplitName {
  enum class Role { none, train, val, test, unlabelled };
  Role role = Role::none;
  /// The lowest is chosen. A name that only contains a split's word, as "seg_train" does, comes last.
  int rank = 0;

  bool is_exact() const;
};
SplitName split_name(const std::string& name, SplitRules rules = SplitRules::second);

/// Labelled image files.
struct Listing {
  fs::path source;  ///< The folder of class folders, or the list.
  SplitName split;
  fs::path root;
  std::map<std::string, std::vector<std::string>> files;  ///< By class, as paths from `root`.
  bool is_list = false;
  std::vector<std::string> notices;
  /// Rows of a list whose file is not there.
  std::vector<std::string> missing;
  /// Without a list: the folders whose every image it has.
  std::vector<fs::path> folders;

  int64_t images() const;
};

struct Splits {
  Listing train;
  std::optional<Listing> val;
  std::vector<std::string> notices;
  std::optional<Listing> test;

  std::vector<Listing*> parts();
};

/// Of `spec.data_dir`. Nothing if it has no labelled images; refuses if it can be read in several ways.
std::optional<Splits> find_splits(const DataSpec& spec);

}  // namespace trainctl
