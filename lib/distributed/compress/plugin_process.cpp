#include "lib/distributed/compress/plugin_process.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <sstream>
#include <thread>

#include "lib/base/core/error.h"
#include "lib/base/core/random.h"

namespace trainctl {
namespace {

constexpr const char* kHostScript =
#include "plugin_host.inc"
    ;
constexpr const char* kStateScript =
#include "plugin_state.inc"
    ;

constexpr size_t kMostSourceBytes = 1'000'000;
constexpr size_t kMostFrameBytes = size_t{1} << 33;
constexpr int kMostTracebackLines = 200;
constexpr int kPollMilliseconds = 100;
/// For a hung plugin to say where it was, and for one that has gone silent to exit.
constexpr double kLastWordSeconds = 2;
/// Python and NumPy take a while to start, however short --timeout is.
constexpr double kStartSeconds = 10;

Json request_for(const char* call, const Bucket& bucket, const PluginStep& step = {}) {
  Json request{{"call", call}, {"count", bucket.count}, {"seeds", step.seeds}};
  request["context"] = {{"step", step.step},     {"epoch", step.epoch},          {"rate", step.rate},
                        {"worker", step.worker}, {"workers", step.seeds.size()}, {"divisor", step.divisor}};
  for (size_t i = 0; i < bucket.slices.size(); ++i) {
    request["tensors"].push_back({{"name", bucket.tensors.at(i).name},
                                  {"dims", bucket.tensors[i].dims},
                                  {"offset", bucket.slices[i].offset},
                                  {"count", bucket.slices[i].count}});
  }
  return request;
}

}  // namespace

std::string read_plugin(const std::string& path) {
  try {
    std::string source(text_of(read_file(path, kMostSourceBytes)));
    if (source.find('\0') != std::string::npos) refuse("{} is not Python in UTF-8. Save it as that", path);
    return source;
  } catch (const Error& error) {
    refuse("--gc-plugin: {}", error.what());
  }
}

PluginStep PluginStep::of(const CodecConfig& config, int step, size_t first, size_t count, size_t all) {
  const int64_t of_run = config.run_step_of(step);
  PluginStep told{of_run, config.epoch_of(step), config.schedule.rate(of_run), config.worker, config.divisor};
  // Seeds fit any of NumPy's generators. An odd factor keeps a run's first 2^32 apart.
  const auto base = static_cast<uint32_t>(Random(config.seed, Purpose::plugin).at(0));
  for (int worker = 0; worker < config.workers; ++worker) {
    auto index = static_cast<uint32_t>((static_cast<size_t>(step) * config.workers + worker) * all + first);
    for (uint32_t& seed : told.seeds.emplace_back(count)) seed = base + index++ * 0x9e3779b9;
  }
  return told;
}

PluginProcess::PluginProcess(const Plugin& plugin) : path_(plugin.path), timeout_(plugin.timeout) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    fail("cannot start the plugin {}: {}", path_, std::strerror(errno));
  socket_ = Descriptor(ends[0]);
  {
    const Descriptor theirs(ends[1]);
    // What it prints joins our notes. Threads of NumPy's own would spin on the cores that train.
    child_.emplace(Child::Setup{.command = {"python3", "-B", "-u", "-c", kHostScript},
                                .environment = {{"OMP_NUM_THREADS", "1"}, {"OPENBLAS_NUM_THREADS", "1"}},
                                .standard_output = STDERR_FILENO,
                                .third_descriptor = theirs.get(),
                                .is_disposable = true});
  }
  call({{"call", "load"}, {"path", path_}, {"options", plugin.options}},
       {bytes_of(plugin.source), bytes_of(std::string_view(kStateScript))}, 0);
}

void PluginProcess::open(const Bucket& tensors, std::optional<double> feedback, bool leaves_tensors_out) {
  Json request = request_for("open", tensors);
  request["leaves_tensors_out"] = leaves_tensors_out;
  request["feedback"] = feedback ? Json(*feedback) : Json();
  call(std::move(request), {}, 0);
  is_open_ = true;
}

Bytes PluginProcess::encode(const Bucket& bucket, ByteSpan values, const PluginStep& step) {
  return std::move(call(request_for("encode", bucket, step), {values}, 1).front());
}

PluginProcess::Decoded PluginProcess::decode(const Bucket& bucket, const std::vector<ByteSpan>& payloads,
                                             const PluginStep& step) {
  std::vector<Bytes> results = call(request_for("decode", bucket, step), payloads, 2);
  return {std::move(results[0]), std::move(results[1])};
}

Bytes PluginProcess::save() { return std::move(call({{"call", "save"}}, {}, 1).front()); }

std::string PluginProcess::restore(ByteSpan state) {
  return std::string(text_of(call({{"call", "restore"}}, {state}, 1).front()));
}

std::vector<Bytes> PluginProcess::call(Json request, const std::vector<ByteSpan>& frames, int results) {
  waited_ = is_open_ ? 0 : -kStartSeconds;
  request["frames"] = frames.size();
  const auto send_frame = [&](ByteSpan frame) {
    send(bytes_of_value(uint64_t{frame.size()}));
    send(frame);
  };
  send_frame(bytes_of(json_text(request)));
  for (const ByteSpan frame : frames) send_frame(frame);
  if (const Bytes complaint = receive_frame(); !complaint.empty()) fail_with(std::string(text_of(complaint)));
  std::vector<Bytes> replies(results);
  for (Bytes& reply : replies) reply = receive_frame();
  return replies;
}

void PluginProcess::send(ByteSpan bytes) {
  while (!bytes.empty()) {
    await(POLLOUT);
    const ssize_t sent = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN) fail_ended();
    bytes = bytes.subspan(std::max<ssize_t>(sent, 0));
  }
}

Bytes PluginProcess::receive(size_t count) {
  Bytes bytes(count);
  for (size_t done = 0; done < count;) {
    await(POLLIN);
    const ssize_t more = ::recv(socket_.get(), bytes.data() + done, count - done, 0);
    if (more <= 0) fail_ended();
    done += more;
  }
  return bytes;
}

Bytes PluginProcess::receive_frame() {
  const auto count = load<uint64_t>(receive(sizeof(uint64_t)));
  if (count > kMostFrameBytes) fail_with("by writing to descriptor 3, which is trainctl's. Print instead");
  return receive(count);
}

// Polls are counted rather than timed, so that the time during which a job is suspended is not held against
// it.
void PluginProcess::await(short events) {
  for (pollfd wanted{socket_.get(), events, 0}; ::poll(&wanted, 1, kPollMilliseconds) <= 0;) {
    if (child_->poll()) fail_ended();
    waited_ += kPollMilliseconds / 1e3;
    if (waited_ >= timeout_ && !std::exchange(is_interrupted_, true)) child_->signal(SIGALRM);
    if (waited_ >= timeout_ + kLastWordSeconds)
      fail_with("by giving no answer in time. Mend it, or raise --timeout");
  }
}

void PluginProcess::fail_ended() {
  for (int waited = 0; !child_->poll() && waited < kLastWordSeconds * 1e3; waited += kPollMilliseconds)
    std::this_thread::sleep_for(std::chrono::milliseconds(kPollMilliseconds));
  const std::optional<Child::End> end = child_->poll();
  if (!end) fail_with("by closing descriptor 3, which is trainctl's. Leave it open");
  if (!is_open_ && end->status == kCouldNotExecute)
    refuse("--gc-plugin needs python3 on the PATH of every worker. Install it, with NumPy");
  fail_with(end->signal != 0
                ? fmt::format("as its Python was killed by signal {}. Look for a crash, or a lack of memory",
                              end->signal)
                : fmt::format("as its Python exited with status {}. Return a result instead", end->status));
}

void PluginProcess::fail_with(const std::string& cause) const {
  std::string message = fmt::format("the plugin {} failed ", path_);
  std::istringstream lines(cause);
  std::string line;
  for (int count = 0; count < kMostTracebackLines && std::getline(lines, line); ++count)
    message += (count == 0 ? "" : kDetailBreak) + line;
  throw Error(is_open_ ? kExitFinal : kExitUsage, message);
}

}  // namespace trainctl
