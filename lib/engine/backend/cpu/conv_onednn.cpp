#include <fmt/core.h>
#include <omp.h>

#include <oneapi/dnnl/dnnl.hpp>

#include "lib/engine/backend/cpu/conv_engine.h"

namespace trainctl::cpu {
namespace {

using dnnl::memory;
using Layout = memory::format_tag;

static_assert(DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_OMP ||
                  DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_SEQ,
              "this oneDNN is built on TBB or a thread pool, and trainctl needs its OpenMP build");

/// oneDNN plans a primitive for the threads that OpenMP offers at the time, and each of ours runs on one.
class OneThread {
 public:
  OneThread() { omp_set_num_threads(1); }
  OneThread(const OneThread&) = delete;
  OneThread& operator=(const OneThread&) = delete;
  ~OneThread() { omp_set_num_threads(before_); }

 private:
  int before_ = omp_get_max_threads();
};

memory::desc describe(const Shape& shape, bool bfloat16 = false, Layout layout = Layout::nhwc) {
  return {{shape.n, shape.c, shape.h, shape.w},
          bfloat16 ? memory::data_type::bf16 : memory::data_type::f32,
          layout};
}

/// Filters, which may be a slice of others' channels.
memory::desc describe_filters(const ConvProblem& problem) {
  const Shape shape = problem.filters();
  const int64_t stride = problem.filter_stride;
  return {{shape.n, shape.c, shape.h, shape.w},
          memory::data_type::f32,
          memory::dims{stride * shape.w * shape.h, 1, stride * shape.w, stride}};
}

int64_t floats_in(const memory::desc& desc) {
  return static_cast<int64_t>(ceil_div(desc.get_size(), sizeof(float)));
}

/// The primitive descriptors of a convolution, in the spelling of either major version.
class Descriptors {
 public:
  using Hint = dnnl::convolution_forward::primitive_desc;
  enum class Output { y, x, filters };

  /// The output is float32 whatever the inputs are.
  Descriptors(const ConvProblem& problem, dnnl::engine engine, Output output)
      : engine_(std::move(engine)),
        x_(describe(problem.x, problem.bfloat16 && output != Output::x)),
        y_(describe(problem.y, problem.bfloat16 && output != Output::y)),
        filters_(describe(problem.filters(), problem.bfloat16 && output != Output::filters, Layout::any)),
        strides_(2, problem.window.stride),
        padding_(2, problem.window.pad) {
    attributes_.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  }

#if DNNL_VERSION_MAJOR >= 3
  dnnl::convolution_forward::primitive_desc forward() const {
    return {engine_, kTraining, kDirect, x_, filters_, y_, strides_, padding_, padding_, attributes_};
  }
  dnnl::convolution_backward_data::primitive_desc backward_data(const Hint& hint) const {
    return {engine_, kDirect, x_, filters_, y_, strides_, padding_, padding_, hint, attributes_};
  }
  dnnl::convolution_backward_weights::primitive_desc backward_weights(const Hint& hint) const {
    return {engine_, kDirect, x_, filters_, y_, strides_, padding_, padding_, hint, attributes_};
  }
#else
  dnnl::convolution_forward::primitive_desc forward() const {
    return {{kTraining, kDirect, x_, filters_, y_, strides_, padding_, padding_}, attributes_, engine_};
  }
  dnnl::convolution_backward_data::primitive_desc backward_data(const Hint& hint) const {
    return {{kDirect, x_, filters_, y_, strides_, padding_, padding_}, attributes_, engine_, hint};
  }
  dnnl::convolution_backward_weights::primitive_desc backward_weights(const Hint& hint) const {
    return {{kDirect, x_, filters_, y_, strides_, padding_, padding_}, attributes_, engine_, hint};
  }
#endif

 private:
  static constexpr auto kTraining = dnnl::prop_kind::forward_training;
  static constexpr auto kDirect = dnnl::algorithm::convolution_direct;

  dnnl::engine engine_;
  memory::desc x_, y_, filters_;
  memory::dims strides_, padding_;
  dnnl::primitive_attr attributes_;
};

/// A primitive that several threads run at once, each with its own stream, arguments and scratchpad.
class SharedPrimitive {
 public:
  struct Argument {
    int role;
    memory::desc desc;
  };

  SharedPrimitive() = default;
  SharedPrimitive(const dnnl::primitive_desc_base& desc, const std::vector<Argument>& arguments,
                  ScratchPlan& scratch)
      : primitive_(desc.get()), scratchpads_(scratch.per_thread(floats_in(desc.scratchpad_desc()))) {
    const dnnl::engine engine = desc.get_engine();
    for (const Argument& argument : arguments) roles_.push_back(argument.role);
    for (int thread = 0; thread < scratch.threads; ++thread) {
      Caller& caller = callers_.emplace_back(Caller{dnnl::stream(engine), {}});
      for (const Argument& argument : arguments)
        caller.arguments[argument.role] = memory(argument.desc, engine, nullptr);
      caller.arguments[DNNL_ARG_SCRATCHPAD] = memory(desc.scratchpad_desc(), engine, nullptr);
    }
  }

  /// `data` is in the order of the constructor's arguments.
  void run(int thread, std::initializer_list<const float*> data) {
    const OneThread one_thread;
    Caller& caller = callers_[thread];
    auto role = roles_.begin();
    for (const float* address : data) caller.arguments[*role++].set_data_handle(const_cast<float*>(address));
    caller.arguments[DNNL_ARG_SCRATCHPAD].set_data_handle(scratchpads_[thread]);
    primitive_.execute(caller.stream, caller.arguments);
    caller.stream.wait();
  }

 private:
  struct Caller {
    dnnl::stream stream;
    std::unordered_map<int, memory> arguments;
  };

  dnnl::primitive primitive_;
  Pieces scratchpads_;
  std::vector<int> roles_;
  std::vector<Caller> callers_;
};

SharedPrimitive reorder(const dnnl::engine& engine, const memory::desc& from, const memory::desc& to,
                        ScratchPlan& scratch) {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return {dnnl::reorder::primitive_desc(engine, from, engine, to, attributes),
          {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}},
          scratch};
}

Descriptors::Hint forward_of(const ConvProblem& problem, const dnnl::engine& engine) {
  return Descriptors(problem, engine, Descriptors::Output::y).forward();
}

/// A chunk as a primitive takes it: as it is, or converted to bfloat16.
class Operand {
 public:
  Operand(const Shape& shape, bool bfloat16, const dnnl::engine& engine, ScratchPlan& scratch)
      : desc(describe(shape, bfloat16)) {
    if (!bfloat16) return;
    const OneThread one_thread;
    convert_ = reorder(engine, describe(shape), desc, scratch);
    copies_ = scratch.per_thread(floats_in(desc));
  }

  const float* of(int thread, const Tensor& tensor) {
    if (!copies_) return tensor.data;
    convert_.run(thread, {tensor.data, copies_[thread]});
    return copies_[thread];
  }

  const memory::desc desc;

 private:
  SharedPrimitive convert_;
  Pieces copies_;
};

class OneDnnActivations final : public ActivationEngine {
 public:
  OneDnnActivations(const ConvProblem& problem, Flow flow, ScratchPlan& scratch)
      : in_(flow == Flow::forward ? problem.x : problem.y, problem.bfloat16, engine_, scratch) {
    const OneThread one_thread;
    const auto forward = forward_of(problem, engine_);
    memory::desc packed = forward.weights_desc();
    if (flow == Flow::forward) {
      convolve_ = {
          forward,
          {{DNNL_ARG_SRC, in_.desc}, {DNNL_ARG_WEIGHTS, packed}, {DNNL_ARG_DST, describe(problem.y)}},
          scratch};
    } else {
      const auto desc = Descriptors(problem, engine_, Descriptors::Output::x).backward_data(forward);
      packed = desc.weights_desc();
      convolve_ = {desc,
                   {{DNNL_ARG_DIFF_DST, in_.desc},
                    {DNNL_ARG_WEIGHTS, packed},
                    {DNNL_ARG_DIFF_SRC, describe(problem.x)}},
                   scratch};
    }
    pack_ = reorder(engine_, describe_filters(problem), packed, scratch);
    packed_ = scratch.take(1, floats_in(packed));
  }

  void load_filters(const Tensor& filters) override { pack_.run(0, {filters.data, packed_[0]}); }
  void run(int thread, const Patch& in, const Tensor& out) override {
    convolve_.run(thread, {in_.of(thread, in), packed_[0], out.data});
  }

 private:
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  Operand in_;
  SharedPrimitive convolve_, pack_;
  Pieces packed_;
};

class OneDnnFilterGradient final : public FilterGradientEngine {
 public:
  OneDnnFilterGradient(const ConvProblem& problem, ScratchPlan& scratch)
      : context_(scratch.context()),
        x_(problem.x, problem.bfloat16, engine_, scratch),
        dy_(problem.y, problem.bfloat16, engine_, scratch) {
    const OneThread one_thread;
    const auto desc = Descriptors(problem, engine_, Descriptors::Output::filters)
                          .backward_weights(forward_of(problem, engine_));
    const memory::desc packed = desc.diff_weights_desc();
    convolve_ = {desc,
                 {{DNNL_ARG_SRC, x_.desc}, {DNNL_ARG_DIFF_DST, dy_.desc}, {DNNL_ARG_DIFF_WEIGHTS, packed}},
                 scratch};
    unpack_ = reorder(engine_, packed, describe_filters(problem), scratch);
    totals_.emplace(1, static_cast<int>(floats_in(packed)), scratch);
    latest_ = scratch.per_thread(floats_in(packed));
  }

  void add(int thread, bool first, const Patch& x, const Tensor& dy) override {
    const Tensor total = totals_->of(thread);
    convolve_.run(thread, {x_.of(thread, x), dy_.of(thread, dy), first ? total.data : latest_[thread]});
    if (!first)
      context_.rows.pointwise({latest_[thread], total.shape, 0}, nullptr, total, Activation::identity, total);
  }

  void finish(int threads, const Tensor& dfilters) override {
    unpack_.run(0, {totals_->add_up(threads, 0, 1).data, dfilters.data});
  }

 private:
  const Context& context_;
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  Operand x_, dy_;
  SharedPrimitive convolve_, unpack_;
  std::optional<GradientTotals> totals_;
  Pieces latest_;
};

/// Each instruction set's number has the bits of those that it includes.
bool has(dnnl::cpu_isa wanted) {
  const auto bits = static_cast<unsigned>(wanted);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & bits) == bits;
}

}  // namespace

ConvMethod onednn_method() {
  return method_of<OneDnnActivations, OneDnnFilterGradient>({"oneDNN"}, false, Chunks::Cut::examples);
}

bool has_paired_instructions() {
  return has(dnnl::cpu_isa::avx512_core_bf16) && matrix_kernels().bfloat16.multiply != nullptr;
}
bool has_matrix_instructions() { return has(dnnl::cpu_isa::avx512_core_amx); }

std::string onednn_version() {
  const dnnl::version_t& version = *dnnl::version();
  return fmt::format("{}.{}.{}", version.major, version.minor, version.patch);
}

}  // namespace trainctl::cpu
