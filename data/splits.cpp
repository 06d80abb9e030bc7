#include "data/splits.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "data/image_files.h"
#include "data/label_list.h"
#include "data/left_out.h"
#include "data/nested_classes.h"
#include "data/preferring.h"
#include "data/split_lists.h"
#include "lib/base/text/text.h"
#include "lib/base/text/units.h"

namespace trainctl {
namespace {

using Role = SplitName::Role;
using Paths = std::vector<fs::path>;

constexpr int kInexactRank = 100;
constexpr int kDeepestWrapping = 8;

struct SplitWord {
  const char* word;
  Role role;
  bool is_in_first_rules = true;
};
constexpr std::array<SplitWord, 15> kSplitWords{{{"train", Role::train},
                                                 {"training", Role::train},
                                                 {"val", Role::val},
                                                 {"valid", Role::val},
                                                 {"validation", Role::val},
                                                 {"test", Role::test},
                                                 {"testing", Role::test},
                                                 {"trainval", Role::train, false},
                                                 {"dev", Role::val, false},
                                                 {"eval", Role::val, false},
                                                 {"pred", Role::unlabelled, false},
                                                 {"predict", Role::unlabelled, false},
                                                 {"prediction", Role::unlabelled, false},
                                                 {"unlabeled", Role::unlabelled, false},
                                                 {"unlabelled", Role::unlabelled, false}}};

/// "segTrain2017_set" as "seg train set".
std::string words_of(const std::string& name) {
  std::string words;
  for (size_t i = 0; i < name.size(); ++i) {
    const auto letter = static_cast<unsigned char>(name[i]);
    if (i > 0 && std::isupper(letter) != 0 && std::islower(static_cast<unsigned char>(name[i - 1])) != 0)
      words += ' ';
    words += std::isalpha(letter) != 0 ? static_cast<char>(std::tolower(letter)) : ' ';
  }
  return words;
}

Paths with_images(Paths folders) {
  std::erase_if(folders, [](const fs::path& folder) { return images_under(folder, 1).paths.empty(); });
  return folders;
}

std::string names_of(const Paths& paths) {
  std::vector<std::string> names;
  for (const fs::path& path : paths) names.push_back(path.string());
  return some_of(names);
}

/// With `inside`, a class's images are in that subfolder of its folder.
void add_class(Listing& listing, const fs::path& folder, const fs::path& inside, int64_t& other_files) {
  const FoundImages found = images_under(folder / inside);
  std::vector<std::string>& files = listing.files[folder.filename().string()];
  for (const std::string& path : found.paths) files.push_back((folder.filename() / inside / path).string());
  listing.folders.push_back(inside.empty() ? folder : folder / inside);
  other_files += std::ssize(found.other_files);
}

Listing class_folders(const fs::path& folder, SplitName split) {
  const Paths classes = subfolders(folder);
  if (std::ssize(classes) > kMostClasses)
    refuse("{} holds more than {} class folders, which is the limit. Check --data-dir", folder.string(),
           with_commas(kMostClasses));
  Listing listing{folder, split, folder};
  int64_t others = 0;
  for (const fs::path& each : classes) add_class(listing, each, "", others);
  if (others > 0)
    listing.notices.push_back(
        fmt::format("{}: ignored {} other than images", folder.string(), counted(others, "file")));
  return listing;
}

/// The folder itself, or through folders that only wrap one another, the one that holds several with images.
fs::path unwrapped(const fs::path& folder) {
  fs::path inner = folder;
  for (int depth = 0; depth < kDeepestWrapping; ++depth) {
    const Paths children = with_images(subfolders(inner));
    if (children.size() > 1) return inner;
    if (children.empty()) break;
    inner = children.front();
  }
  return folder;
}

class Finder {
 public:
  explicit Finder(const DataSpec& spec) : spec_(spec) {}

  std::optional<Splits> in(const fs::path& folder, int depth = 0) const {
    const Paths children = with_images(subfolders(folder));
    if (are_splits(children)) return choose(folder, named_splits(folder, children), children);
    if (!spec_.labels.empty()) return choose(folder, lists_in(folder, {}), {});

    Paths sets = children;
    std::erase_if(
        sets, [&](const fs::path& child) { return splits_among(subfolders(child), Role::train).empty(); });
    if (sets.size() > 1 && sets.size() == children.size() &&
        !has_classes(splits_among(subfolders(sets[0]), Role::train)[0]))
      return choose(folder, splits_inside_classes(folder, children), {});
    std::erase_if(sets, [&](const fs::path& child) { return !are_splits(with_images(subfolders(child))); });
    if (sets.size() > 1)
      refuse("{} each hold a train folder. Pass one of them as --data-dir", names_of(sets));
    if (sets.size() == 1 && depth < kDeepestWrapping) return in(sets.front(), depth + 1);
    if (children.size() == 1 && depth < kDeepestWrapping) {
      std::optional<Splits> inner = in(children.front(), depth + 1);
      if (inner && (inner->train.is_list || inner->train.files.size() > 1)) return inner;
    }
    if (children.size() < 2) {
      if (std::vector<Listing> lists = lists_in(folder, {}); !lists.empty()) return choose(folder, lists, {});
    }
    if (subfolders(folder).empty()) return std::nullopt;
    return Splits{class_folders(folder, {Role::train})};
  }

  /// In place of a reading by folders.
  Splits by_lists(const std::vector<Listing>& lists) const { return choose(spec_.data_dir, lists, {}); }

 private:
  SplitName name_of(const fs::path& path) const {
    return split_name(path.filename().string(), spec_.split_rules);
  }

  Paths splits_among(Paths folders, Role role) const {
    std::erase_if(folders, [&](const fs::path& folder) { return name_of(folder).role != role; });
    return folders;
  }

  static bool has_classes(const fs::path& split) {
    return with_images(subfolders(unwrapped(split))).size() > 1;
  }

  /// "train" beside "bus" and "car" is a class, and so are "bullet train" and "test tube" beside a cat.
  bool are_splits(const Paths& folders) const {
    size_t named = 0, exact = 0;
    std::map<Role, bool> is_labelled;
    for (const fs::path& folder : folders) {
      const SplitName name = name_of(folder);
      if (name.role == Role::none) continue;
      ++named;
      exact += name.is_exact() ? 1 : 0;
      is_labelled[name.role] |= has_classes(folder);
      if (name.is_exact() && name.role == Role::train && !subfolders(folder).empty()) return true;
    }
    if (named == 0) return false;
    if (named == folders.size()) return is_labelled.size() > 1 || is_labelled.contains(Role::train);
    return is_labelled.size() > 1 && (exact > 1 || is_labelled[Role::train]);
  }

  std::vector<Listing> named_splits(const fs::path& top, const Paths& children) const {
    std::vector<Listing> parts;
    Paths unlabelled;
    for (const fs::path& child : children) {
      const SplitName name = name_of(child);
      if (name.role == Role::none || name.role == Role::unlabelled) continue;
      const bool has_own_list = !(name.role == Role::train ? spec_.labels : spec_.val_labels).empty();
      if (has_classes(child) && !has_own_list) {
        parts.push_back(class_folders(unwrapped(child), name));
      } else {
        unlabelled.push_back(child);
      }
    }
    if (unlabelled.empty() && spec_.labels.empty()) return parts;
    for (Listing& list : lists_in(top, unlabelled)) {
      const auto is_same_split = [&](const Listing& part) {
        return !part.is_list && part.split.role == list.split.role;
      };
      if (std::none_of(parts.begin(), parts.end(), is_same_split)) parts.push_back(std::move(list));
    }
    // One folder alone may be a class, or only where the images are kept.
    for (const fs::path& folder : unlabelled) {
      const Paths inside = with_images(subfolders(folder));
      const auto knows_it = [&](const Listing& part) {
        return part.files.contains(inside[0].filename().string());
      };
      const auto labels_it = [&](const Listing& part) { return part.split.role == name_of(folder).role; };
      if (inside.size() == 1 && std::none_of(parts.begin(), parts.end(), labels_it) &&
          (std::any_of(parts.begin(), parts.end(), knows_it) || subfolders(folder).size() > 1))
        parts.push_back(class_folders(folder, name_of(folder)));
    }
    return parts;
  }

  /// Such as cat/train and cat/test.
  std::vector<Listing> splits_inside_classes(const fs::path& top, const Paths& classes) const {
    std::map<std::string, Listing> by_name;
    int64_t others = 0;
    for (const fs::path& each : classes) {
      for (const fs::path& split : with_images(subfolders(each))) {
        const std::string name = lower_case(split.filename().string());
        Listing& part =
            by_name.try_emplace(name, Listing{top / "*" / name, name_of(split), top}).first->second;
        add_class(part, each, split.filename(), others);
      }
    }
    std::vector<Listing> parts;
    for (auto& entry : by_name) parts.push_back(std::move(entry.second));
    return parts;
  }

  /// The lists that the flags name, or else those in `top` and in the folders of its unlabelled splits.
  std::vector<Listing> lists_in(const fs::path& top, const Paths& splits) const {
    LabelLists reader(top, spec_.label_column);
    if (!spec_.labels.empty()) return reader.read(spec_.labels, Role::train);
    Paths folders{top};
    folders.insert(folders.end(), splits.begin(), splits.end());
    return reader.find(folders);
  }

  /// The best of the parts with these roles.
  static std::optional<Listing> take_best(std::vector<Listing> parts, std::initializer_list<Role> roles) {
    std::erase_if(parts, [&](const Listing& part) {
      return std::count(roles.begin(), roles.end(), part.split.role) == 0;
    });
    if (parts.empty()) return std::nullopt;
    const auto order = [](const Listing& part) {
      return std::tuple(!part.split.is_exact(), part.split.role, part.split.rank);
    };
    std::stable_sort(parts.begin(), parts.end(),
                     [&](const auto& a, const auto& b) { return order(a) < order(b); });
    if (parts.size() > 1 && order(parts[0]) == order(parts[1])) {
      const bool trains = parts[0].split.role == Role::train;
      refuse("both {} and {} could be the {} set. Pass the right one as {}", parts[0].source.string(),
             parts[1].source.string(), trains ? "training" : "validation",
             parts[0].is_list ? (trains ? "--labels" : "--val-labels")
             : trains         ? "--data-dir, with --val-dir for the validation set"
                              : "--val-dir");
    }
    return std::move(parts.front());
  }

  /// Of several test parts none is scored, unless just one has a split's exact name.
  static std::optional<Listing> sole_test_part(std::vector<Listing> parts) {
    std::erase_if(parts, [](const Listing& part) { return part.split.role != Role::test; });
    prefer(parts, [](const Listing& part) { return part.split.is_exact(); });
    return parts.size() == 1 ? std::optional(std::move(parts.front())) : std::nullopt;
  }

  Splits choose(const fs::path& top, const std::vector<Listing>& parts, const Paths& folders) const {
    std::optional<Listing> train = take_best(parts, {Role::train});
    const bool is_given = !spec_.val_dir.empty() || !spec_.val_labels.empty();
    // A run keeps a test part for its end. Where a checkpoint is only scored, any labelled part will do.
    const bool keeps_test =
        spec_.split_rules == SplitRules::third && spec_.use != DataSpec::Use::testing && train;
    std::optional<Listing> val = is_given     ? std::nullopt
                                 : keeps_test ? take_best(parts, {Role::val})
                                              : take_best(parts, {Role::val, Role::test});
    if (!train && (!val || spec_.use == DataSpec::Use::training)) {
      refuse(
          "{} holds {}, and no labelled training images. Put each class's images in a folder named after it, "
          "or pass a list of files and labels as --labels",
          top.string(),
          folders.empty() ? val ? val->source.string() : "images" : "the splits " + names_of(folders));
    }
    Splits splits{train ? std::move(*train) : *val, std::move(val)};
    if (keeps_test) splits.test = sole_test_part(parts);
    for (const fs::path& folder : folders) {
      const Role role = name_of(folder).role;
      const auto has_role = [&](const Listing& part) { return part.split.role == role; };
      if (!splits.val && !is_given && (role == Role::val || role == Role::test) &&
          std::ranges::none_of(parts, has_role)) {
        splits.notices.push_back(
            fmt::format("{} has no labels, so it is left out. `trainctl predict` classifies it, and "
                        "--val-labels would name a list",
                        folder.string()));
      }
    }
    if (splits.val && (parts.size() > splits.parts().size() || !splits.val->split.is_exact() ||
                       !splits.train.split.is_exact())) {
      splits.notices.push_back(fmt::format("training on {}, and validating on {}. --val-dir names another",
                                           splits.train.source.string(), splits.val->source.string()));
    }
    return splits;
  }

  const DataSpec& spec_;
};

/// All that a list names are scored, unless it has a column of splits or is named after training.
Splits listed_to_score(const DataSpec& spec) {
  const Role named = split_name(fs::path(spec.labels).stem().string()).role;
  const Role role = named == Role::train ? named : Role::test;
  return Finder(spec).by_lists(LabelLists(spec.data_dir, spec.label_column).read(spec.labels, role));
}

Listing given_validation(const DataSpec& spec) {
  const fs::path folder = spec.val_dir.empty() ? spec.data_dir : spec.val_dir;
  if (!fs::is_directory(folder)) refuse("--val-dir {} is not a folder. Check the path", spec.val_dir);
  if (!spec.val_labels.empty())
    return LabelLists(folder, spec.label_column).read(spec.val_labels, Role::val).front();
  const DataSpec alone{.data_dir = folder, .use = DataSpec::Use::testing, .label_column = spec.label_column};
  std::optional<Splits> found = Finder(alone).in(folder);
  if (!found)
    refuse("--val-dir {} holds no labelled images. Give it class folders, or pass --val-labels",
           spec.val_dir);
  return std::move(found->val ? *found->val : found->train);
}

}  // namespace

int64_t Listing::images() const {
  int64_t count = 0;
  for (const auto& entry : files) count += std::ssize(entry.second);
  return count;
}

std::vector<Listing*> Splits::parts() {
  std::vector all{&train};
  for (std::optional<Listing>* part : {&val, &test}) {
    if (*part) all.push_back(&part->value());
  }
  return all;
}

bool SplitName::is_exact() const { return rank < kInexactRank; }

SplitName split_name(const std::string& name, SplitRules rules) {
  const std::string words = words_of(name);
  SplitName found;
  for (int rank = 0; rank < std::ssize(kSplitWords); ++rank) {
    const auto& [word, role, is_in_first_rules] = kSplitWords[rank];
    if (lower_case(name) == word && (is_in_first_rules || rules != SplitRules::first)) return {role, rank};
    for (const char* ending : {"", "s", "set", "data", "images"}) {
      if (found.role == Role::none && rules != SplitRules::first &&
          has_word(words, std::string(word) + ending))
        found = {role, kInexactRank};
    }
  }
  return found;
}

std::optional<Splits> find_splits(const DataSpec& spec) {
  if (spec.use == DataSpec::Use::testing && !spec.labels.empty()) return listed_to_score(spec);
  std::optional<Splits> splits = Finder(spec).in(spec.data_dir);
  if (!splits) return std::nullopt;
  if (!splits->train.is_list && spec.split_rules != SplitRules::first && !spec.class_depth) {
    if (const std::vector<Listing> lists = lists_over_folders(*splits, spec); !lists.empty())
      splits = Finder(spec).by_lists(lists);
  }
  if (!spec.val_dir.empty() || !spec.val_labels.empty()) {
    splits->val = given_validation(spec);
    std::error_code is_a_pattern;
    if (splits->test && fs::equivalent(splits->test->source, splits->val->source, is_a_pattern))
      splits->test.reset();
  }
  if (!spec.label_column.empty() && !splits->train.is_list && !(splits->val && splits->val->is_list))
    refuse("--label-column is for a list, and the labels of {} are its folders. Name the list with --labels",
           spec.data_dir);
  settle_class_depth(*splits, spec);
  if (spec.wants_training_examples()) {
    for (std::string& notice : left_out_of(splits->parts(), spec.data_dir))
      splits->notices.push_back(std::move(notice));
  }
  return splits;
}

}  // namespace trainctl
