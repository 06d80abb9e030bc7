#pragma once

#include <optional>

#include "lib/base/os/child.h"
#include "lib/base/os/files.h"
#include "lib/base/text/json.h"
#include "lib/distributed/compress/config.h"
#include "lib/engine/backend/bucket.h"

namespace trainctl {

/// Refuses a file that cannot be a plugin.
std::string read_plugin(const std::string& path);

/// What a plugin is told of a step.
struct PluginStep {
  int64_t step = 1, epoch = 1;
  double rate = 0;
  int worker = 0;
  int divisor = 1;
  /// For each worker, one for each of a bucket's tensors.
  std::vector<std::vector<uint32_t>> seeds;

  /// The codec's step, for a bucket that holds `count` of the model's `all` tensors, from `first` on.
  static PluginStep of(const CodecConfig& config, int step, size_t first, size_t count, size_t all);
};

/// A plugin, loaded into a Python of its own. Whatever goes wrong there is thrown here, with its traceback.
class PluginProcess {
 public:
  struct Decoded {
    Bytes sum, own;  ///< Floats, laid out as the bucket.
  };

  /// The process ends with the thread that makes it.
  explicit PluginProcess(const Plugin& plugin);

  /// Makes an object for each tensor. The run multiplies its residuals by `feedback`, if there is a run.
  /// An option that no object has read is refused, unless it may be meant for a tensor that is left out.
  void open(const Bucket& tensors, std::optional<double> feedback, bool leaves_tensors_out = false);

  /// For each tensor: the length of its payload in four bytes, and the payload.
  Bytes encode(const Bucket& bucket, ByteSpan values, const PluginStep& step);
  Decoded decode(const Bucket& bucket, const std::vector<ByteSpan>& payloads, const PluginStep& step);

  /// A multiple of four bytes, and none for functions that have changed no variable.
  Bytes save();
  /// Returns the variables that functions had changed, which the state does not hold.
  std::string restore(ByteSpan state);

 private:
  std::vector<Bytes> call(Json request, const std::vector<ByteSpan>& frames, int results);
  void send(ByteSpan bytes);
  Bytes receive(size_t count);
  Bytes receive_frame();
  void await(short events);
  [[noreturn]] void fail_ended();
  [[noreturn]] void fail_with(const std::string& cause) const;

  std::string path_;
  double timeout_;
  double waited_ = 0;  // In this call.
  bool is_interrupted_ = false;
  bool is_open_ = false;
  Descriptor socket_;
  std::optional<Child> child_;
};

}  // namespace trainctl
