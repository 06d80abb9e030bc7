#include "data/recordio.h"

#include <algorithm>
#include <cmath>

#include "data/image_files.h"
#include "data/splits.h"
#include "lib/base/text/text.h"
#include "lib/base/text/units.h"

namespace trainctl {
namespace {

constexpr uint32_t kMagic = 0xced7230a;
constexpr size_t kPartHeaderBytes = 8;
constexpr size_t kImageHeaderBytes = 24;  // A count of extra labels, the label, and two ids.

enum PartKind : uint32_t { kWhole, kFirst, kMiddle, kLast };

class RecordStore final : public ImageStore {
 public:
  RecordStore(const fs::path& path, Data& data, const DataSpec& spec) : file_(path) {
    if (file_.size() < kPartHeaderBytes || load<uint32_t>(file_.read(0, sizeof(kMagic))) != kMagic) {
      refuse("{} is {}. Pass a .rec file made by im2rec", path.string(),
             file_.size() == 0 ? "empty" : "not a RecordIO file");
    }
    for (size_t offset = 0; offset < file_.size();) {
      try {
        offset = index_record(offset);
      } catch (const BadImage& bad) {
        report_bad_image(data, bad.what(), spec);
        offset = next_record(offset + sizeof(kMagic));
      }
    }
    // InsightFace's header, record 0, says where the images end and the identities begin. It may stand
    // anywhere.
    const auto header = std::ranges::find(lists_, 0, &List::id);
    for (const List& list : lists_) {
      if (header == lists_.end() || (list.id != 0 && static_cast<float>(list.id) < header->first))
        report_bad_image(data, BadImage(name_at(list.offset), "it holds no image").what(), spec);
    }
  }

  int64_t size() const { return std::ssize(records_); }
  int label(int64_t item) const override { return records_[item].label; }
  std::string name(int64_t item) const override { return name_at(records_[item].offset); }
  std::string key(int64_t item) const override { return std::to_string(records_[item].offset); }

  Bytes read(int64_t item, size_t most) const override {
    const Record& record = records_[item];
    return read_payload(record.offset, record.image_start,
                        std::min<size_t>(record.length, record.image_start + most));
  }

  Bytes read_end(int64_t item) const override {
    const Record& record = records_[item];
    return read_payload(record.offset,
                        record.length - std::min<size_t>(kEndBytes, record.length - record.image_start),
                        record.length);
  }

 private:
  struct Record {
    size_t offset;
    uint32_t length, image_start;  // Within the payload.
    int label;
  };

  /// A record that has a list of labels, and no image.
  struct List {
    size_t offset;
    uint64_t id;
    float first;
  };

  std::string name_at(size_t offset) const {
    return fmt::format("{}, the record at byte {}", file_.path().string(), offset);
  }

  /// Calls visit(offset, length, is_first) for each part of a record, and returns where the record ends.
  template <class Visit>
  size_t for_parts(size_t record, const Visit& visit) const {
    for (size_t offset = record;;) {
      if (offset + kPartHeaderBytes > file_.size())
        throw BadImage(name_at(record), "the file ends inside it");
      const Bytes header = file_.read(offset, kPartHeaderBytes);
      const uint32_t kind = load<uint32_t>(header, 4) >> 29;
      const size_t length = load<uint32_t>(header, 4) & ((1U << 29) - 1);
      const bool is_first = offset == record;
      if (load<uint32_t>(header) != kMagic || kind > kLast || is_first != (kind <= kFirst))
        throw BadImage(name_at(record), "it is damaged");
      if (offset + kPartHeaderBytes + length > file_.size())
        throw BadImage(name_at(record), "the file ends inside it");
      visit(offset + kPartHeaderBytes, length, is_first);
      offset += kPartHeaderBytes + round_up<size_t>(length, 4);
      if (kind == kWhole || kind == kLast) return offset;
    }
  }

  /// Bytes [first, end) of a payload. The writer cut it at each magic word and dropped the word.
  Bytes read_payload(size_t record, size_t first, size_t end) const {
    Bytes bytes(end - first);
    size_t position = 0;
    const auto copy_from = [&](size_t offset, size_t length) {
      const size_t from = std::max(first, position);
      const size_t to = std::min(end, position + length);
      if (from < to) file_.read(offset + from - position, std::span(bytes).subspan(from - first, to - from));
      position += length;
    };
    for_parts(record, [&](size_t offset, size_t length, bool is_first) {
      if (!is_first) copy_from(record, sizeof(kMagic));
      copy_from(offset, length);
    });
    return bytes;
  }

  size_t index_record(size_t offset) {
    size_t length = 0;
    const size_t end = for_parts(offset, [&](size_t, size_t part, bool is_first) {
      length += part + (is_first ? 0 : sizeof(kMagic));
    });
    if (length > kMostImageBytes)
      throw BadImage(name_at(offset), "it is past the limit of " + human_bytes(kMostImageBytes));
    const Bytes header = read_payload(offset, 0, kImageHeaderBytes + sizeof(float));
    const size_t extra_labels = load<uint32_t>(header);
    const size_t image_start = kImageHeaderBytes + extra_labels * sizeof(float);
    if (image_start == length && extra_labels > 0) {
      lists_.push_back({offset, load<uint64_t>(header, 8), load<float>(header, kImageHeaderBytes)});
      return end;
    }
    if (image_start >= length) throw BadImage(name_at(offset), "it holds no image");
    const auto label = load<float>(header, extra_labels > 0 ? kImageHeaderBytes : 4);
    if (!(label >= 0 && label < kMostClasses && label == std::floor(label))) {
      throw BadImage(name_at(offset),
                     fmt::format("its label {} is not a whole number from 0 to {}", label, kMostClasses - 1));
    }
    records_.push_back(
        {offset, static_cast<uint32_t>(length), static_cast<uint32_t>(image_start), static_cast<int>(label)});
    return end;
  }

  /// No payload holds an aligned magic word, so the next one that starts a record is a safe place to go on.
  size_t next_record(size_t offset) const {
    constexpr size_t kWindow = 4096;
    for (; offset + kPartHeaderBytes <= file_.size(); offset += kWindow) {
      const Bytes window = file_.read(offset, std::min(kWindow + 4, file_.size() - offset));
      for (size_t at = 0; at + kPartHeaderBytes <= window.size(); at += 4) {
        if (load<uint32_t>(window, at) == kMagic && load<uint32_t>(window, at + 4) >> 29 <= kFirst)
          return offset + at;
      }
    }
    return file_.size();
  }

  InputFile file_;
  std::vector<Record> records_;
  std::vector<List> lists_;
};

}  // namespace

Selection index_records(const fs::path& path, Data& data, const DataSpec& spec) {
  if (path.empty()) return {};
  const auto store = std::make_shared<RecordStore>(path, data, spec);
  return first_items(store, store->size());
}

std::pair<fs::path, fs::path> find_recordio(const fs::path& folder) {
  std::pair<fs::path, fs::path> found;
  for (const fs::directory_entry& entry : visible_entries(folder)) {
    const std::string name = lower_case(entry.path().filename().string());
    if (!name.ends_with(".rec")) continue;
    const auto says = [&](const char* word) { return name.find(word) != std::string::npos; };
    fs::path& role = !says("train") && (says("val") || says("test")) ? found.second : found.first;
    if (!role.empty())
      refuse("it is unclear whether to use {} or {}. Pass --data-train and --data-val", role.string(),
             entry.path().string());
    role = entry.path();
  }
  return found;
}

Data read_recordio(const fs::path& train, const fs::path& val, const DataSpec& spec) {
  if (train.empty() && spec.use == DataSpec::Use::training)
    refuse("there are validation records, {}, but no training ones. Pass --data-train", val.string());
  Data data{"recordio"};
  Selection training =
      index_records(val.empty() || spec.wants_training_examples() ? train : fs::path(), data, spec);
  Selection validation = index_records(val, data, spec);
  const int classes = std::max(classes_in(training), classes_in(validation));
  if (training.store && classes > classes_in(training)) {
    report_layout_problem(data,
                          fmt::format("the classes differ: {} has label {}, and {} only labels below {}. "
                                      "Make both from one list of classes",
                                      val.string(), classes - 1, train.string(), classes_in(training)),
                          spec);
  }
  for (int label = 0; label < classes; ++label) data.class_names.push_back(std::to_string(label));
  data.validates_on_test = split_name(val.stem().string()).role == SplitName::Role::test;
  open_encoded(data, {std::move(training), std::move(validation)}, spec);
  return data;
}

}  // namespace trainctl
