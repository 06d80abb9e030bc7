#include "lib/training/record/tensorboard.h"

#include <bit>
#include <boost/crc.hpp>
#include <chrono>

#include "lib/base/core/error.h"
#include "lib/base/core/varint.h"

namespace trainctl {
namespace {

constexpr std::string_view kPrefix = "events.out.tfevents.";
constexpr std::string_view kSuffix = ".trainctl";

// Field numbers of TensorFlow's event.proto and summary.proto.
enum EventField : uint32_t { wall_time = 1, step = 2, file_version = 3, summary = 5 };
enum SummaryField : uint32_t { value = 1 };
enum ValueField : uint32_t { tag = 1, simple_value = 2 };

/// A protocol buffer, written a field at a time.
class ProtoMessage {
 public:
  ProtoMessage& add(uint32_t field, int64_t number) {
    append_varint(start(field, Wire::varint), number);
    return *this;
  }
  ProtoMessage& add(uint32_t field, double number) {
    append(start(field, Wire::fixed64), bytes_of_value(number));
    return *this;
  }
  ProtoMessage& add(uint32_t field, float number) {
    append(start(field, Wire::fixed32), bytes_of_value(number));
    return *this;
  }
  ProtoMessage& add(uint32_t field, std::string_view text) {
    append_varint(start(field, Wire::with_length), text.size());
    append(bytes_, bytes_of(text));
    return *this;
  }
  std::string_view text() const { return text_of(bytes_); }

 private:
  enum class Wire : uint8_t { varint = 0, fixed64 = 1, with_length = 2, fixed32 = 5 };

  Bytes& start(uint32_t field, Wire wire) {
    append_varint(bytes_, field << 3 | static_cast<uint32_t>(wire));
    return bytes_;
  }

  Bytes bytes_;
};

double unix_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// A TFRecord: the length and the data, each followed by its masked CRC-32C.
std::string record_of(const ProtoMessage& message) {
  const std::string_view data = message.text();
  std::string record;
  const uint64_t length = data.size();
  for (const ByteSpan part : {bytes_of_value(length), bytes_of(data)}) {
    const uint32_t masked =
        std::rotr(static_cast<uint32_t>(boost::crc<32, 0x1edc6f41, 0xffffffff, 0xffffffff, true, true>(
                      part.data(), part.size())),
                  15) +
        0xa282ead8;
    record.append(text_of(part)).append(text_of(bytes_of_value(masked)));
  }
  return record;
}

/// "val_accuracy" is shown as "accuracy/val", beside "accuracy/train".
std::string tag_of(const std::string& key) {
  for (const std::string split : {"train", "val"}) {
    if (key.starts_with(split + "_") && !key.ends_with("_s"))
      return key.substr(split.size() + 1) + "/" + split;
  }
  if (key.ends_with("_bytes")) return "traffic/" + key;
  return key.ends_with("_s") ? "speed/" + key : key;
}

double duration_of(const Json& epoch) {
  return epoch.value("wall_s", epoch.at("time_s").get<double>() + epoch.at("val_time_s").get<double>());
}

}  // namespace

std::string EventFile::record_of_epoch(const Json& epoch, double time) {
  ProtoMessage values;
  for (const auto& item : epoch.items()) {
    if (item.key() == "steps" || item.key().ends_with("_examples") || !item.value().is_number()) continue;
    values.add(
        value,
        ProtoMessage().add(tag, tag_of(item.key())).add(simple_value, item.value().get<float>()).text());
  }
  return record_of(ProtoMessage()
                       .add(wall_time, time)
                       .add(step, steps_ += epoch.at("steps").get<int64_t>())
                       .add(summary, values.text()));
}

EventFile::EventFile(const fs::path& folder, const Json& epochs)
    : path_(folder / fmt::format("{}{:.0f}{}", kPrefix, unix_time(), kSuffix)) {
  double time = unix_time();
  for (const Json& epoch : epochs) time -= duration_of(epoch);
  std::string records = record_of(ProtoMessage().add(wall_time, time).add(file_version, "brain.Event:2"));
  for (const Json& epoch : epochs) records += record_of_epoch(epoch, time += duration_of(epoch));
  write_file_atomically(path_, {bytes_of(records)});
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(kPrefix) && name.ends_with(kSuffix) && name != path_.filename())
      fs::remove(entry.path());
  }
  stream_.open(path_, std::ios::binary | std::ios::app);
}

void EventFile::append(const Json& epoch) {
  if (!(stream_ << record_of_epoch(epoch, unix_time()) << std::flush))
    fail("cannot write {}. Make room on its disk, and go on with --resume", path_.string());
}

}  // namespace trainctl
