#include "lib/backend/cuda/kernels.h"
#include "lib/backend/cuda/runtime.h"

// The only code that needs a GPU to be tested: four skeletons that run the kernels' bodies.
namespace trainctl::cuda {

constexpr int kWarpThreads = 32;

template <class Body>
__global__ void __launch_bounds__(kBlockThreads) each_kernel(int64_t count, Body body) {
  const int64_t index = int64_t{blockIdx.x} * kBlockThreads + threadIdx.x;
  if (index < count) body(index);
}

/// blockIdx.x counts a group's slices and then the groups; blockIdx.y counts tiles of channels.
template <class Body>
__global__ void __launch_bounds__(kBlockThreads) columns_kernel(ColumnGrid grid, Body body) {
  const int channel = blockIdx.y * grid.width + threadIdx.x;
  const int group = blockIdx.x / grid.slices;
  if (channel < grid.channels) body(group, channel, grid.rows(group, blockIdx.x % grid.slices, threadIdx.y));
}

/// Leaves one partial sum for each block and channel. A fixed tree, unlike atomics, gives the same bits each
/// time.
template <class Body>
__global__ void __launch_bounds__(kBlockThreads)
    partial_sums_kernel(ColumnGrid grid, Body body, Sums* partials) {
  __shared__ float firsts[kBlockThreads];
  __shared__ float seconds[kBlockThreads];
  const int channel = blockIdx.y * grid.width + threadIdx.x;
  const int group = blockIdx.x / grid.slices;
  const int thread = threadIdx.y * grid.width + threadIdx.x;
  Sums sums;
  if (channel < grid.channels)
    sums = body(group, channel, grid.rows(group, blockIdx.x % grid.slices, threadIdx.y));
  firsts[thread] = sums.first;
  seconds[thread] = sums.second;
  for (int half = kBlockThreads / 2; half >= grid.width; half /= 2) {
    __syncthreads();
    if (thread < half) {
      firsts[thread] += firsts[thread + half];
      seconds[thread] += seconds[thread + half];
    }
  }
  if (threadIdx.y == 0 && channel < grid.channels) {
    partials[int64_t{channel} * gridDim.x + blockIdx.x] = {firsts[thread], seconds[thread]};
  }
}

/// One warp a channel.
template <class Finish>
__global__ void __launch_bounds__(kWarpThreads)
    finish_sums_kernel(ColumnGrid grid, const Sums* partials, Finish finish) {
  const int channel = blockIdx.x;
  for (int group = 0; group < grid.groups; ++group) {
    const Sums* mine = partials + (int64_t{channel} * grid.groups + group) * grid.slices;
    double first = 0;
    double second = 0;
    for (int slice = threadIdx.x; slice < grid.slices; slice += kWarpThreads) {
      first += mine[slice].first;
      second += mine[slice].second;
    }
    for (int distance = kWarpThreads / 2; distance > 0; distance /= 2) {
      first += __shfl_down_sync(0xffffffff, first, distance);
      second += __shfl_down_sync(0xffffffff, second, distance);
    }
    if (threadIdx.x == 0) finish(group, channel, first, second);
  }
}

inline dim3 blocks_of(const ColumnGrid& grid) {
  return dim3(grid.groups * grid.slices, grid.channel_tiles());
}
inline dim3 threads_of(const ColumnGrid& grid) { return dim3(grid.width, grid.height()); }
inline void check_launch() { check(cudaGetLastError(), "a kernel launch"); }

struct GpuLauncher {
  Stream* stream;

  template <class T>
  T* table(const std::vector<T>& values) const {
    return reinterpret_cast<T*>(stream->keep(bytes_of(values)));
  }

  template <class Body>
  Kernel each(int64_t count, Body body) const {
    const auto blocks = static_cast<unsigned>(ceil_div<int64_t>(count, kBlockThreads));
    return [stream = stream, blocks, count, body] {
      if (blocks == 0) return;  // CUDA refuses an empty grid.
      each_kernel<<<blocks, kBlockThreads, 0, stream->get()>>>(count, body);
      check_launch();
    };
  }

  template <class Body>
  Kernel columns(const ColumnGrid& grid, Body body) const {
    return [stream = stream, grid, body] {
      columns_kernel<<<blocks_of(grid), threads_of(grid), 0, stream->get()>>>(grid, body);
      check_launch();
    };
  }

  template <class Body, class Finish>
  Kernel sum_columns(const ColumnGrid& grid, Body body, Finish finish) const {
    stream->reserve_workspace(sizeof(Sums) * grid.channels * grid.groups * grid.slices);
    return [stream = stream, grid, body, finish] {
      auto* partials = reinterpret_cast<Sums*>(stream->workspace());
      partial_sums_kernel<<<blocks_of(grid), threads_of(grid), 0, stream->get()>>>(grid, body, partials);
      finish_sums_kernel<<<grid.channels, kWarpThreads, 0, stream->get()>>>(grid, partials, finish);
      check_launch();
    };
  }
};

Kernel prepare_gpu_kernel(Stream& stream, const Op& op, const Memory& memory) {
  GpuLauncher launcher{&stream};
  return prepare_own_kernel(launcher, op, memory);
}

}  // namespace trainctl::cuda
