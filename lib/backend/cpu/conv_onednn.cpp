#include <fmt/core.h>
#include <omp.h>

#include <oneapi/dnnl/dnnl.hpp>

#include "lib/backend/cpu/conv_engine.h"

namespace trainctl::cpu {
namespace {

using dnnl::memory;
using Layout = memory::format_tag;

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

memory::desc describe(const Shape& shape, Layout layout = Layout::nhwc) {
  return {{shape.n, shape.c, shape.h, shape.w}, memory::data_type::f32, layout};
}

int64_t floats_in(const memory::desc& desc) {
  return static_cast<int64_t>(ceil_div(desc.get_size(), sizeof(float)));
}

/// The primitive descriptors of a convolution, in the spelling of either major version.
class Descriptors {
 public:
  Descriptors(const ConvProblem& problem, dnnl::engine engine)
      : engine_(std::move(engine)),
        x_(describe(problem.x)),
        y_(describe(problem.y)),
        filters_(describe(problem.filters(), Layout::any)),
        strides_(2, problem.window.stride),
        padding_(2, problem.window.pad) {
    attributes_.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  }

#if DNNL_VERSION_MAJOR >= 3
  dnnl::convolution_forward::primitive_desc forward() const {
    return {engine_, kTraining, kDirect, x_, filters_, y_, strides_, padding_, padding_, attributes_};
  }
  dnnl::convolution_backward_data::primitive_desc backward_data() const {
    return {engine_, kDirect, x_, filters_, y_, strides_, padding_, padding_, forward(), attributes_};
  }
  dnnl::convolution_backward_weights::primitive_desc backward_weights() const {
    return {engine_, kDirect, x_, filters_, y_, strides_, padding_, padding_, forward(), attributes_};
  }
#else
  dnnl::convolution_forward::primitive_desc forward() const {
    return {{kTraining, kDirect, x_, filters_, y_, strides_, padding_, padding_}, attributes_, engine_};
  }
  dnnl::convolution_backward_data::primitive_desc backward_data() const {
    return {{kDirect, x_, filters_, y_, strides_, padding_, padding_}, attributes_, engine_, forward()};
  }
  dnnl::convolution_backward_weights::primitive_desc backward_weights() const {
    return {{kDirect, x_, filters_, y_, strides_, padding_, padding_}, attributes_, engine_, forward()};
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
    for (int thread = 0; thread < scratch.context().threads(); ++thread) {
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

class OneDnnActivations final : public ActivationEngine {
 public:
  OneDnnActivations(const ConvProblem& problem, Flow flow, ScratchPlan& scratch) {
    const OneThread one_thread;
    const Descriptors descriptors(problem, engine_);
    const memory::desc x = describe(problem.x);
    const memory::desc y = describe(problem.y);
    memory::desc packed;
    if (flow == Flow::forward) {
      const auto desc = descriptors.forward();
      packed = desc.weights_desc();
      convolve_ = {desc, {{DNNL_ARG_SRC, x}, {DNNL_ARG_WEIGHTS, packed}, {DNNL_ARG_DST, y}}, scratch};
    } else {
      const auto desc = descriptors.backward_data();
      packed = desc.weights_desc();
      convolve_ = {
          desc, {{DNNL_ARG_DIFF_DST, y}, {DNNL_ARG_WEIGHTS, packed}, {DNNL_ARG_DIFF_SRC, x}}, scratch};
    }
    pack_ = reorder(engine_, describe(problem.filters()), packed, scratch);
    packed_ = scratch.take(1, floats_in(packed));
  }

  void load_filters(const float* filters) override { pack_.run(0, {filters, packed_[0]}); }
  void run(int thread, const Tensor& in, const Tensor& out) override {
    convolve_.run(thread, {in.data, packed_[0], out.data});
  }

 private:
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  SharedPrimitive convolve_, pack_;
  Pieces packed_;
};

class OneDnnFilterGradient final : public FilterGradientEngine {
 public:
  OneDnnFilterGradient(const ConvProblem& problem, ScratchPlan& scratch) : context_(scratch.context()) {
    const OneThread one_thread;
    const auto desc = Descriptors(problem, engine_).backward_weights();
    const memory::desc packed = desc.diff_weights_desc();
    convolve_ = {desc,
                 {{DNNL_ARG_SRC, describe(problem.x)},
                  {DNNL_ARG_DIFF_DST, describe(problem.y)},
                  {DNNL_ARG_DIFF_WEIGHTS, packed}},
                 scratch};
    unpack_ = reorder(engine_, packed, describe(problem.filters()), scratch);
    size_ = floats_in(packed);
    totals_ = scratch.per_thread(size_);
    latest_ = scratch.per_thread(size_);
  }

  void add(int thread, bool first, const Tensor& x, const Tensor& dy) override {
    convolve_.run(thread, {x.data, dy.data, first ? totals_[thread] : latest_[thread]});
    if (!first) add_floats(context_, latest_[thread], totals_[thread], size_);
  }

  void finish(int threads, float* dfilters) override {
    sum_into_first(context_, totals_, threads, 0, size_);
    unpack_.run(0, {totals_[0], dfilters});
  }

 private:
  const Context& context_;
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  SharedPrimitive convolve_, unpack_;
  int64_t size_ = 0;
  Pieces totals_, latest_;
};

}  // namespace

ConvMethod onednn_method() { return method_of<OneDnnActivations, OneDnnFilterGradient>(false); }

std::string onednn_version() {
  const dnnl::version_t& version = *dnnl::version();
  return fmt::format("{}.{}.{}", version.major, version.minor, version.patch);
}

}  // namespace trainctl::cpu
