#include "lib/run/tensorboard.h"

#include <bit>
#include <boost/crc.hpp>
#include <chrono>
#include <protozero/pbf_writer.hpp>

#include "lib/core/error.h"

namespace trainctl {
namespace {

constexpr std::string_view kPrefix = "events.out.tfevents.";
constexpr std::string_view kSuffix = ".trainctl";

// Field numbers of TensorFlow's event.proto and summary.proto.
enum EventField : uint32_t { wall_time = 1, step = 2, file_version = 3, summary = 5 };
enum SummaryField : uint32_t { value = 1 };
enum ValueField : uint32_t { tag = 1, simple_value = 2 };

double unix_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// A TFRecord: the length and the data, each followed by its masked CRC-32C.
std::string record_of(const std::string& data) {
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

std::string epoch_record(const Json& epoch, double time) {
  std::string data;
  protozero::pbf_writer event(data);
  event.add_double(wall_time, time);
  event.add_int64(step, epoch.at("epoch"));
  {
    protozero::pbf_writer values(event, summary);
    for (const auto& item : epoch.items()) {
      if (item.key() == "epoch" || item.key() == "steps" || item.key().ends_with("_examples") ||
          !item.value().is_number())
        continue;
      protozero::pbf_writer scalar(values, value);
      scalar.add_string(tag, tag_of(item.key()));
      scalar.add_float(simple_value, item.value().get<float>());
    }
  }
  return record_of(data);
}

double duration_of(const Json& epoch) {
  return epoch.at("time_s").get<double>() + epoch.at("val_time_s").get<double>();
}

}  // namespace

EventFile::EventFile(const fs::path& folder, const Json& epochs)
    : path_(folder / fmt::format("{}{:.0f}{}", kPrefix, unix_time(), kSuffix)) {
  double time = unix_time();
  for (const Json& epoch : epochs) time -= duration_of(epoch);
  std::string first;
  protozero::pbf_writer header(first);
  header.add_double(wall_time, time);
  header.add_string(file_version, "brain.Event:2");
  std::string records = record_of(first);
  for (const Json& epoch : epochs) records += epoch_record(epoch, time += duration_of(epoch));
  write_file_atomically(path_, {bytes_of(records)});
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(kPrefix) && name.ends_with(kSuffix) && name != path_.filename())
      fs::remove(entry.path());
  }
  stream_.open(path_, std::ios::binary | std::ios::app);
}

void EventFile::append(const Json& epoch) {
  if (!(stream_ << epoch_record(epoch, unix_time()) << std::flush))
    fail("cannot write {}. Make room on its disk, and go on with --resume", path_.string());
}

}  // namespace trainctl
