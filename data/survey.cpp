#include "data/survey.h"

#include <algorithm>
#include <unordered_map>

#include "lib/base/text/table.h"
#include "lib/base/text/text.h"
#include "lib/base/text/units.h"

namespace trainctl {
namespace {

std::vector<const Dataset*> parts_of(const Data& data) {
  std::vector<const Dataset*> parts{data.train.get(), data.val.get()};
  if (data.test) parts.push_back(data.test.get());
  return parts;
}

std::string class_table(const Data& data) {
  const size_t classes = data.class_names.size();
  const std::vector<int64_t> train = data.train->class_counts(classes);
  const std::vector<int64_t> val = data.val->class_counts(classes);
  const auto all = static_cast<double>(std::max<int64_t>(1, data.train->size()));
  Table table{{{"class", "train", "val", "share of train"}}};
  for (size_t c = 0; c < classes; ++c) {
    table.rows.push_back({data.class_names[c], with_commas(train[c]), with_commas(val[c]),
                          fmt::format("{:.1f}%", 100 * static_cast<double>(train[c]) / all)});
  }
  if (!data.test) return table.as_text();
  const std::vector<int64_t> test = data.test->class_counts(classes);
  for (size_t row = 0; row <= classes; ++row)
    table.rows[row].insert(table.rows[row].end() - 1, row == 0 ? "test" : with_commas(test[row - 1]));
  return table.as_text();
}

std::string sizes(const Data& data) {
  std::vector<Shape> all;
  for (const Dataset* part : parts_of(data)) {
    for (int64_t index = 0; index < part->size(); ++index) all.push_back(part->extent(index));
  }
  if (all.empty()) return "none";
  std::sort(all.begin(), all.end(), [](const Shape& a, const Shape& b) {
    return std::pair(a.pixels(), a.w) < std::pair(b.pixels(), b.w);
  });
  const auto text = [](const Shape& shape) { return fmt::format("{}x{}", shape.w, shape.h); };
  if (all.front() == all.back()) return "all " + text(all.front());
  return fmt::format("smallest {}, median {}, largest {}", text(all.front()), text(all[all.size() / 2]),
                     text(all.back()));
}

struct Example {
  const Dataset* part;
  int64_t index;
};

/// Images that repeat an earlier one.
class Repeats {
 public:
  void add(const Example& repeat, const Example& first) {
    if (++count_ <= kListed)
      listed_ += "\n  " + printable(repeat.part->name(repeat.index) + " = " + first.part->name(first.index));
  }
  std::string text(const char* noun, const char* meaning) const {
    if (count_ == 0) return "none";
    return fmt::format("{} {}{}{}", counted(count_, noun), meaning, listed_,
                       count_ > kListed ? "\n  and " + with_commas(count_ - kListed) + " more" : "");
  }

 private:
  static constexpr int64_t kListed = 10;

  int64_t count_ = 0;
  std::string listed_;
};

std::string copies(const Data& data) {
  Repeats duplicates, leaks, conflicts;
  std::unordered_map<uint64_t, Example> firsts;
  for (const Dataset* part : parts_of(data)) {
    for (int64_t index = 0; index < part->size(); ++index) {
      const Example example{part, index};
      const auto [entry, is_new] = firsts.try_emplace(part->picture(index), example);
      const Example& first = entry->second;
      if (is_new) continue;
      duplicates.add(example, first);
      if (first.part != part) leaks.add(example, first);
      if (first.part->label(first.index) != part->label(index)) conflicts.add(example, first);
    }
  }
  return fmt::format("duplicates: {}\nleaks: {}\nconflicts: {}\n",
                     duplicates.text("image", "with the pixels of another"),
                     leaks.text(data.test ? "validation or test image" : "validation image",
                                data.test ? "also in another part, which flatters the accuracy"
                                          : "also in training, which flatters the accuracy"),
                     conflicts.text("duplicate", "in another class than the original"));
}

}  // namespace

std::string survey(const Data& data) {
  return fmt::format(
      "{}: {} classes, {} training and {} validation images{}\n\n{}\nsizes, width x height: {}\n{}",
      data.name, data.class_names.size(), with_commas(data.train->size()), with_commas(data.val->size()),
      data.test ? ", and " + counted(data.test->size(), "test image") : "", class_table(data), sizes(data),
      copies(data));
}

}  // namespace trainctl
