#include "lib/backend/cuda/cuda_device.h"

#include <array>
#include <utility>

#include "lib/backend/cuda/convolutions.h"
#include "lib/backend/lanes.h"
#include "lib/core/error.h"

namespace trainctl {
namespace cuda {
namespace {

/// Copies through a ring of pinned memory, so that an upload neither waits for the stream nor holds on to its
/// source. The host blocks only when it is a whole ring ahead of the GPU.
class Uploader {
 public:
  explicit Uploader(const Stream& stream) : stream_(stream) {}

  void upload(std::byte* to, ByteSpan from) {
    while (!from.empty()) {
      Slot& slot = slots_[next_++ % slots_.size()];
      const size_t bytes = std::min(from.size(), kSlotBytes);
      check(cudaEventSynchronize(slot.copied.get()), "an earlier kernel or copy");
      std::memcpy(slot.memory.get(), from.data(), bytes);
      check(cudaMemcpyAsync(to, slot.memory.get(), bytes, cudaMemcpyHostToDevice, stream_.get()),
            "cudaMemcpyAsync");
      check(cudaEventRecord(slot.copied.get(), stream_.get()), "cudaEventRecord");
      to += bytes;
      from = from.subspan(bytes);
    }
  }

 private:
  static constexpr size_t kSlotBytes = size_t{2} << 20;
  struct Slot {
    Buffer memory = allocate_pinned(kSlotBytes);
    Event copied = make_event();
  };

  const Stream& stream_;
  std::array<Slot, 24> slots_;
  size_t next_ = 0;
};

class GpuReadback final : public Readback {
 public:
  GpuReadback(const Stream& stream, const std::byte* from, size_t bytes)
      : stream_(stream), from_(from), bytes_(bytes), copy_(allocate_pinned(bytes)) {}

  void start() override {
    if (bytes_ > 0)
      check(cudaMemcpyAsync(copy_.get(), from_, bytes_, cudaMemcpyDeviceToHost, stream_.get()),
            "cudaMemcpyAsync");
    check(cudaEventRecord(copied_.get(), stream_.get()), "cudaEventRecord");
  }

  ByteSpan wait() override {
    check(cudaEventSynchronize(copied_.get()), "an earlier kernel or copy");
    return {copy_.get(), bytes_};
  }

 private:
  const Stream& stream_;
  const std::byte* from_;
  size_t bytes_;
  Buffer copy_;
  Event copied_ = make_event();
};

class GpuTimer final : public DeviceTimer {
 public:
  explicit GpuTimer(const Stream& stream) : stream_(stream) {}

  void start() override {
    collect();
    check(cudaEventRecord(started_.get(), stream_.get()), "cudaEventRecord");
  }

  void stop() override {
    check(cudaEventRecord(stopped_.get(), stream_.get()), "cudaEventRecord");
    uncollected_ = true;
  }

  double take_seconds() override {
    collect();
    return std::exchange(seconds_, 0);
  }

 private:
  void collect() {
    if (!std::exchange(uncollected_, false)) return;
    float milliseconds = 0;
    check(cudaEventSynchronize(stopped_.get()), "an earlier kernel or copy");
    check(cudaEventElapsedTime(&milliseconds, started_.get(), stopped_.get()), "cudaEventElapsedTime");
    seconds_ += milliseconds / 1e3;
  }

  const Stream& stream_;
  Event started_ = make_event(true);
  Event stopped_ = make_event(true);
  bool uncollected_ = false;
  double seconds_ = 0;
};

class GpuFence final : public Fence {
 public:
  explicit GpuFence(const Stream& stream) : stream_(stream) {}

  void record() override { check(cudaEventRecord(event_.get(), stream_.get()), "cudaEventRecord"); }
  cudaEvent_t event() const { return event_.get(); }

 private:
  const Stream& stream_;
  Event event_ = make_event();
};

/// A stream with its own cuDNN handle and workspace.
struct Queue {
  Queue(const CudaOptions& options, bool aside)
      : stream(options.index, aside), convolutions(stream, options) {}

  Kernel prepare(const Op& op, const Memory& memory) {
    Kernel own = prepare_gpu_kernel(stream, op, memory);
    return own ? own : convolutions.prepare(op, memory);
  }

  Stream stream;
  Convolutions convolutions;
};

class GpuLanes final : public Lanes {
 public:
  GpuLanes(Queue& main, Queue& aside) : main_(main), aside_(aside) {}

  Kernel prepare(const Op& op, const Memory& memory, bool aside) override {
    if (!aside) return main_.prepare(op, memory);
    // Engines are timed on the op's memory, which the main stream may still be clearing.
    main_.stream.synchronize();
    if (!forked_) forked_ = make_event();
    marks_.push_back(make_event());
    return aside_.prepare(op, memory);
  }

  void fork() override {
    check(cudaEventRecord(forked_.get(), main_.stream.get()), "cudaEventRecord");
    check(cudaStreamWaitEvent(aside_.stream.get(), forked_.get(), 0), "cudaStreamWaitEvent");
  }
  void mark(size_t name) override {
    check(cudaEventRecord(marks_.at(name).get(), aside_.stream.get()), "cudaEventRecord");
  }
  void join(size_t name) override {
    check(cudaStreamWaitEvent(main_.stream.get(), marks_.at(name).get(), 0), "cudaStreamWaitEvent");
  }

  Kernel capture(const Kernel& work) override { return main_.stream.capture(work); }
  int generation() const override { return main_.stream.workspace_moves() + aside_.stream.workspace_moves(); }

 private:
  Queue &main_, &aside_;
  Event forked_{nullptr, cudaEventDestroy};
  std::vector<Event> marks_;
};

class GpuDevice final : public Device {
 public:
  explicit GpuDevice(const CudaOptions& options) : main_(options, false), aside_(options, true) {
    const cudaDeviceProp& properties = stream_.properties();
    const size_t cudnn = cudnnGetVersion();
    info_ = {
        .backend = "cuda",
        .name = fmt::format("GPU {}: {}", options.index, properties.name),
        .threads = 1,
        .asynchronous = true,
        .target = kCudaTarget,
        .libraries = {{"cuda", fmt::format("{}.{}", CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10)},
                      {"cudnn", fmt::format("{}.{}.{}", cudnn / 10000, cudnn % 10000 / 100, cudnn % 100)}},
        .multiplies_bfloat16 = true};
  }

  DeviceInfo info() const override { return info_; }
  size_t free_bytes() const override { return stream_.free_bytes(); }
  Buffer allocate(size_t bytes) override { return stream_.allocate(bytes); }
  void upload(std::byte* to, ByteSpan from) override { uploader_.upload(to, from); }

  void download(std::span<std::byte> to, const std::byte* from) override {
    check(cudaMemcpyAsync(to.data(), from, to.size(), cudaMemcpyDeviceToHost, stream_.get()),
          "cudaMemcpyAsync");
    stream_.synchronize();
  }

  // Events belong to the GPU that is current when they are made.
  std::unique_ptr<Readback> make_readback(const std::byte* from, size_t bytes) override {
    stream_.get();
    return std::make_unique<GpuReadback>(stream_, from, bytes);
  }

  std::unique_ptr<DeviceTimer> make_timer() override {
    stream_.get();
    return std::make_unique<GpuTimer>(stream_);
  }

  std::unique_ptr<Fence> make_fence() override {
    stream_.get();
    return std::make_unique<GpuFence>(stream_);
  }

  void wait_for(const Fence& fence) override {
    check(cudaStreamWaitEvent(stream_.get(), dynamic_cast<const GpuFence&>(fence).event(), 0),
          "cudaStreamWaitEvent");
  }

  // Cards that cannot reach each other still copy, through the host.
  void connect(const Device& peer) override {
    const int other = stream_of(peer).gpu();
    int reachable = 0;
    if (other != stream_.gpu())
      check(cudaDeviceCanAccessPeer(&reachable, stream_.gpu(), other), "cudaDeviceCanAccessPeer");
    stream_.get();
    if (reachable != 0 && cudaDeviceEnablePeerAccess(other, 0) != cudaSuccess)
      cudaGetLastError();  // Open already, or too many peers.
  }

  void copy(std::byte* to, const std::byte* from, size_t bytes) override {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_.get()), "cudaMemcpyAsync");
  }

  const Stream& stream() const { return stream_; }

  Kernel prepare(const Op& op, const Memory& memory) override { return main_.prepare(op, memory); }
  Kernel prepare_sequence(const std::vector<Op>& ops, const Memory& memory) override {
    return prepare_on_lanes(std::make_shared<GpuLanes>(main_, aside_), ops, memory);
  }

 private:
  Queue main_, aside_;
  const Stream& stream_ = main_.stream;
  Uploader uploader_{stream_};
  DeviceInfo info_;
};

}  // namespace

const Stream& stream_of(const Device& gpu) { return dynamic_cast<const GpuDevice&>(gpu).stream(); }

}  // namespace cuda

int count_gpus() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

std::unique_ptr<Device> make_cuda_device(const CudaOptions& options) {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    refuse(
        "--gpus {}: no GPU is usable here ({}). Drop the flag to use the CPU, or install an NVIDIA driver "
        "for CUDA {}",
        options.index, cudaGetErrorString(status), CUDART_VERSION / 1000);
  }
  if (options.index >= count)
    refuse("--gpus {}: there is no such GPU. Choose from 0 to {}", options.index, count - 1);
  return std::make_unique<cuda::GpuDevice>(options);
}

}  // namespace trainctl
