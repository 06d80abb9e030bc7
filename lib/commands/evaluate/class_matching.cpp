#include "lib/commands/evaluate/class_matching.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "lib/base/text/text.h"

namespace trainctl {
namespace {

using Names = std::vector<std::string>;

std::optional<int64_t> number_of(const std::string& name) { return parse_number<int64_t>(name); }

/// kNone where the model has no such class. "007" is "7", if nothing is called "007".
std::vector<int> by_name(const Names& ours, const Names& theirs) {
  std::map<std::string_view, int> outputs;
  for (const std::string& name : ours) outputs.emplace(name, &name - ours.data());
  std::vector<int> found;
  for (const std::string& name : theirs) {
    auto match = outputs.find(name);
    if (const auto number = number_of(name); number && match == outputs.end())
      match = outputs.find(std::to_string(*number));
    found.push_back(match == outputs.end() ? kNone : match->second);
  }
  return found;
}

std::vector<int> by_position(const Names& theirs, bool numbers_count) {
  std::vector<int> order(theirs.size()), outputs(theirs.size());
  std::iota(order.begin(), order.end(), 0);
  if (numbers_count && std::all_of(theirs.begin(), theirs.end(), number_of))
    std::stable_sort(order.begin(), order.end(),
                     [&](int a, int b) { return number_of(theirs[a]) < number_of(theirs[b]); });
  for (int place = 0; place < std::ssize(order); ++place) outputs[order[place]] = place;
  return outputs;
}

/// As when they were not UTF-8, and were saved without their odd bytes.
bool are_garbled(const Names& names) {
  return std::any_of(names.begin(), names.end(),
                     [](const std::string& name) { return name.find("\uFFFD") != std::string::npos; });
}

}  // namespace

std::vector<int> match_classes(const TrainedModel& model, Data& data) {
  const Names& ours = model.class_names;
  const Names& theirs = data.class_names;
  const std::vector<int64_t> counts = data.val->class_counts(theirs.size());
  const auto unmatched = [&](const std::vector<int>& outputs) {
    Names names;
    for (size_t c = 0; c < theirs.size(); ++c) {
      if (counts[c] > 0 && (outputs[c] == kNone || outputs[c] >= std::ssize(ours)))
        names.push_back(theirs[c]);
    }
    return names;
  };
  std::vector<int> outputs = by_name(ours, theirs);
  const bool shares_no_name = std::count(outputs.begin(), outputs.end(), kNone) == std::ssize(outputs);
  const bool is_numbered = are_their_positions(ours);
  const bool names_say_nothing = is_numbered || are_garbled(ours) || (shares_no_name && !model.card.data);
  const size_t learned = model.card.class_names.empty() ? ours.size() : model.card.class_names.size();
  if (data.name == "recordio" && std::count(outputs.begin(), outputs.end(), kNone) > 0) {
    outputs = by_position(theirs, true);
  } else if (!unmatched(outputs).empty() && names_say_nothing) {
    if (theirs.size() != learned) {
      refuse(
          "the checkpoint does not name the data's classes, and has {} where the data has {}, so it is "
          "unclear which is "
          "which. Pass data with all of them, or name each folder by its output's number, from 0",
          learned, theirs.size());
    }
    outputs = by_position(theirs, is_numbered);
    data.notices.emplace_back(
        "the checkpoint does not name the data's classes, so they are matched in their order");
  }
  if (const Names unknown = unmatched(outputs); !unknown.empty()) {
    refuse(
        "the data has a class, {}, that the checkpoint's {} do not include. Pass data with the classes it "
        "was trained on: {}",
        unknown.front(), ours.size(), some_of(ours));
  }
  return outputs;
}

}  // namespace trainctl
