#pragma once

#include <algorithm>

#include "lib/engine/backend/cpu/simd/kernels.h"
#include "lib/engine/backend/cpu/simd/tensor_kernels.h"
#include "lib/engine/backend/cpu/simd/winograd_kernels.h"
#include "lib/engine/backend/cpu/thread_team.h"
#include "lib/engine/backend/device.h"

namespace trainctl::cpu {

/// With fewer indices than shares, the first shares get one each.
inline int64_t first_of_share(int64_t count, int shares, int share) {
  return count / shares * share + std::min<int64_t>(share, count % shares);
}

/// What the kernels of one CPU device share: its threads, its SIMD code and one scratch buffer.
class Context {
 public:
  explicit Context(int threads) : threads_(threads), team_(threads) {}

  const RowKernels rows = row_kernels();
  const WindowKernels windows = window_kernels();
  const StateKernels state = state_kernels();
  const SoftmaxKernel softmax = softmax_kernel();
  const MatrixKernels matrix = matrix_kernels();
  const WinogradKernels winograd = winograd_kernels();
  const MapKernel map = map_kernel();
  const CombineKernels combining = combine_kernels();
  const PixelKernels pixels = pixel_kernels();
  const DepthwiseChooser depthwise = depthwise_chooser();

  int threads() const { return threads_; }
  /// Of a matrix product, as a Lookahead counts it.
  int64_t work_of(int64_t rows, int columns, int64_t depth) const {
    return rows * ceil_div(columns, matrix.lanes) * depth;
  }
  float* scratch() const { return reinterpret_cast<float*>(scratch_.get()); }
  void reserve_scratch(size_t floats);

  /// Calls work(index, thread). Thread t always gets the t-th run of indices, so sums kept by thread repeat
  /// bit for bit, and a core finds in its cache the examples that it worked on in the op before.
  template <class Work>
  void parallel_for(int64_t count, const Work& work) const {
    const auto do_share = [&](int thread) {
      const int64_t end = first_index(count, thread + 1);
      for (int64_t index = first_index(count, thread); index < end; ++index) work(index, thread);
    };
    if (count == 1) return do_share(0);
    team_.run(std::ref(do_share));
  }

  int64_t first_index(int64_t count, int thread) const { return first_of_share(count, threads_, thread); }

 private:
  int threads_;
  mutable ThreadTeam team_;
  std::shared_ptr<std::byte> scratch_;
  size_t scratch_floats_ = 0;
};

/// Equal pieces of the scratch buffer: one for each thread, or for each chunk.
class Pieces {
 public:
  Pieces() = default;
  Pieces(const Context& context, size_t first, size_t each)
      : context_(&context), first_(first), each_(each) {}

  explicit operator bool() const { return context_ != nullptr; }
  float* operator[](int64_t index) const { return context_->scratch() + first_ + index * each_; }
  int stride() const { return static_cast<int>(each_); }

 private:
  const Context* context_ = nullptr;
  size_t first_ = 0;
  size_t each_ = 0;
};

/// Lays out one op's use of the scratch buffer. Nothing in it survives from one launch to the next.
class ScratchPlan {
 public:
  explicit ScratchPlan(Context& context) : threads(context.threads()), context_(context) {}

  Context& context() const { return context_; }
  Pieces take(int64_t pieces, int64_t floats_each);
  Pieces per_thread(int64_t floats_each) { return take(threads, floats_each); }

  /// What is laid out from now on is for so many threads, numbered from 0.
  int threads;
  /// What the op's main loop shares out.
  int64_t tasks = 1;

 private:
  Context& context_;
  size_t used_ = 0;
};

}  // namespace trainctl::cpu
