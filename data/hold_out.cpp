#include "data/hold_out.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "data/sharding.h"
#include "lib/base/core/fingerprint.h"
#include "lib/base/text/units.h"

namespace trainctl {
namespace {

using Groups = std::vector<std::vector<int64_t>>;

/// The sets of at least two places that agree in their digest.
Groups agreeing(const std::vector<int64_t>& places, const std::function<uint64_t(int64_t)>& digest) {
  std::vector<std::optional<uint64_t>> digests(places.size());
  for_each_in_parallel(places.size(), [&](size_t i) {
    try {
      digests[i] = digest(places[i]);
    } catch (const BadImage&) {  // It is reported if it is used.
    }
  });
  std::map<uint64_t, std::vector<int64_t>> by_digest;
  for (size_t i = 0; i < places.size(); ++i) {
    if (digests[i]) by_digest[*digests[i]].push_back(places[i]);
  }
  Groups groups;
  for (auto& entry : by_digest) {
    if (entry.second.size() > 1) groups.push_back(std::move(entry.second));
  }
  std::sort(groups.begin(), groups.end());
  return groups;
}

/// Most files differ at their ends, which cost far less to read than the whole.
uint64_t digest_of_ends(const ImageStore& store, int64_t item) {
  return fingerprint(store.read_end(item), fingerprint(store.read(item, kUsualHeader)));
}

/// The places of items that have the same bytes.
Groups find_copies(const Selection& among) {
  const ImageStore& store = *among.store;
  std::vector<int64_t> all(among.items.size()), alike;
  std::iota(all.begin(), all.end(), 0);
  const auto of_ends = [&](int64_t place) { return digest_of_ends(store, among.items[place]); };
  for (const auto& group : agreeing(all, of_ends)) alike.insert(alike.end(), group.begin(), group.end());
  return agreeing(alike, [&](int64_t place) { return fingerprint(store.read(among.items[place])); });
}

constexpr size_t kMarkLetters = 16, kContentMarkLetters = 8;
/// The marks travel between ranks, and lie in every checkpoint.
constexpr size_t kMostContentMarks = 20'000;

std::set<std::string_view> marks_in(std::string_view marks, size_t letters) {
  std::set<std::string_view> each;
  for (size_t at = 0; at < marks.size(); at += letters) each.insert(marks.substr(at, letters));
  return each;
}

/// One for each image, whatever it is called. That of an unreadable image is empty.
std::vector<std::string> content_marks(const Selection& images) {
  std::vector<std::string> marks(images.items.size());
  for_each_in_parallel(marks.size(), [&](size_t i) {
    try {
      marks[i] = fmt::format("{:0{}x}", static_cast<uint32_t>(digest_of_ends(*images.store, images.items[i])),
                             kContentMarkLetters);
    } catch (const BadImage&) {  // It is reported if it is used.
    }
  });
  return marks;
}

std::string mark_of(const ImageStore& store, int64_t item) {
  return fmt::format("{:0{}x}", fingerprint(bytes_of(store.key(item))), kMarkLetters);
}

std::vector<bool> recall(const Selection& all, std::string_view marks, Data& data) {
  std::set<std::string_view> wanted = marks_in(marks, kMarkLetters);
  std::vector<bool> held;
  for (const int64_t item : all.items) held.push_back(wanted.erase(mark_of(*all.store, item)) > 0);
  if (!wanted.empty()) {
    data.notices.push_back(fmt::format("{} of the {} images that the run held out are gone, or renamed",
                                       wanted.size(), marks.size() / kMarkLetters));
  }
  return held;
}

/// For each image, whether the initial weights may have been trained on it.
std::vector<bool> find_seen(const Selection& all, const SeenImages& seen) {
  std::vector<bool> is_seen;
  if (!seen.trained_on.empty()) {
    const std::set<std::string_view> marks = marks_in(seen.trained_on, kContentMarkLetters);
    for (const std::string& mark : content_marks(all)) is_seen.push_back(marks.contains(mark));
    return is_seen;
  }
  // A class with one of the spared images was part of that run, and only those images are sure to be unseen.
  const std::set<std::string_view> spared = marks_in(seen.spared, kMarkLetters);
  const auto is_spared = [&](int64_t item) {
    return !spared.empty() && spared.contains(mark_of(*all.store, item));
  };
  std::set<int> former_classes;
  for (const int64_t item : all.items) {
    if (is_spared(item)) former_classes.insert(all.store->label(item));
  }
  for (const int64_t item : all.items)
    is_seen.push_back(former_classes.contains(all.store->label(item)) && !is_spared(item));
  return is_seen;
}

/// At least one image of each class, if it has two different ones and one of them is not seen.
std::vector<bool> draw_held_out(const Selection& all, const std::vector<bool>& is_seen,
                                const DataSpec& spec) {
  const auto label = [&](int64_t place) { return all.store->label(all.items[place]); };
  const int64_t size = std::ssize(all.items);
  std::map<int, int64_t> kept, quota;
  for (int64_t place = 0; place < size; ++place) ++kept[label(place)];
  for (const auto& [c, count] : kept)
    quota[c] =
        std::max<int64_t>(1, static_cast<int64_t>(static_cast<double>(count) * spec.val_fraction + 1e-6));
  const Groups copies = spec.split_rules == SplitRules::first ? Groups{} : find_copies(all);
  std::map<int64_t, const std::vector<int64_t>*> copies_of;
  for (const auto& group : copies) {
    for (const int64_t place : group) copies_of[place] = &group;
  }
  std::vector<bool> held(size), is_decided = is_seen;
  for (const int64_t place : epoch_order(size, true, Random(spec.seed, Purpose::split).next(), 0)) {
    if (is_decided[place]) continue;
    const std::vector<int64_t> group = copies_of.contains(place) ? *copies_of[place] : std::vector{place};
    const bool takes = quota[label(place)] > 0 && kept[label(place)] > std::ssize(group);
    for (const int64_t member : group) {
      is_decided[member] = true;
      held[member] = takes;
      for (auto* left : {&quota, &kept}) (*left)[label(member)] -= takes ? 1 : 0;
    }
  }
  return held;
}

}  // namespace

Selection hold_out(Selection& train, const DataSpec& spec, Data& data) {
  if (spec.held_out.empty() && spec.seen.classes == data.class_names)
    refuse(
        "the weights of --init-weights were trained on these classes, and do not say on which images, so "
        "held-out images could flatter them. Pass images that they were not trained on, such as a test "
        "folder, as --val-dir");
  const std::vector<bool> is_seen = find_seen(train, spec.seen);
  const std::vector<bool> held =
      spec.held_out.empty() ? draw_held_out(train, is_seen, spec) : recall(train, spec.held_out, data);
  Selection val{train.store, {}};
  std::vector<int64_t> kept;
  for (size_t i = 0; i < held.size(); ++i) (held[i] ? val.items : kept).push_back(train.items[i]);
  train.items = std::move(kept);
  for (const int64_t item : val.items) data.held_out += mark_of(*val.store, item);
  if (spec.held_out.empty()) {
    data.notices.push_back(fmt::format(
        "the data has no validation part, so {:g}% of each class is held out: {}, chosen by --seed {}",
        100 * spec.val_fraction, counted(std::ssize(val.items), "image"), spec.seed));
  }
  if (const auto seen = std::count(is_seen.begin(), is_seen.end(), true); seen > 0) {
    data.has_seen_images = true;
    if (val.items.empty())
      refuse(
          "the weights of --init-weights were trained on these images, so none can score them. Add new "
          "images, "
          "pass --val-dir, or start from the weights that their run started from");
    data.notices.push_back(fmt::format("{} that --init-weights may have been trained on stay in training",
                                       counted(seen, "image")));
  }
  return val;
}

std::string marks_of_training(const Selection& images, const SeenImages& earlier) {
  if (images.items.size() > kMostContentMarks) return "";
  const std::vector<std::string> own = content_marks(images);
  std::set<std::string_view> all = marks_in(earlier.trained_on, kContentMarkLetters);
  if (all.size() > kMostContentMarks) all.clear();
  all.insert(own.begin(), own.end());
  std::string marks;
  for (const std::string_view mark : all) marks += mark;
  return marks;
}

}  // namespace trainctl
