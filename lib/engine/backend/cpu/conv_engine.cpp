#include "lib/engine/backend/cpu/conv_engine.h"

namespace trainctl::cpu {
namespace {

class SeparateGradients final : public BackwardEngine {
 public:
  SeparateGradients(std::unique_ptr<FilterGradientEngine> filters, std::unique_ptr<ActivationEngine> input)
      : filters_(std::move(filters)), input_(std::move(input)) {}

  void load_filters(const Tensor& filters) override { input_->load_filters(filters); }
  void run(int thread, bool first, const Patch& dy, const Patch& x, const Tensor& dx) override {
    filters_->add(thread, first, x, dy);
    if (input_) input_->run(thread, dy, dx);
  }
  void finish(int threads, const Tensor& dfilters) override { filters_->finish(threads, dfilters); }

 private:
  std::unique_ptr<FilterGradientEngine> filters_;
  std::unique_ptr<ActivationEngine> input_;
};

}  // namespace

std::unique_ptr<BackwardEngine> one_after_the_other(std::unique_ptr<FilterGradientEngine> filters,
                                                    std::unique_ptr<ActivationEngine> input) {
  return std::make_unique<SeparateGradients>(std::move(filters), std::move(input));
}

}  // namespace trainctl::cpu
