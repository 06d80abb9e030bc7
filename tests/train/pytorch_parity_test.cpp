#include <cmath>

#include "lib/core/safetensors.h"
#include "tests/support/backends.h"
#include "tests/support/jobs.h"

// A few steps from the same weights, against PyTorch in float64. tools/peer/make_fixtures.py writes the
// fixtures.
namespace trainctl::testing {
namespace {

constexpr double kLossTolerance = 1e-4;
/// Of the distance that PyTorch moved the tensor. A ReLU that rounding flips costs up to a few thousandths.
constexpr double kTensorTolerance = 1e-2;

struct Errors {
  double loss = 0;
  double tensors = 0;
};

Errors errors_of(const std::string& name, const std::string& device, const std::string& more_flags = "") {
  const nlohmann::json expected = read_json(fixture("pytorch/" + name + ".json"));
  const Sandbox box;
  const std::string flags = fmt::format("{} --data-dir {} {}", expected["flags"].get<std::string>(),
                                        write_cifar10(box, 4), more_flags);
  const nlohmann::json result = train_in_process(box, "run", device, flags);

  Errors errors;
  for (const char* key : {"train_loss", "val_loss"}) {
    EXPECT_EQ(result["epochs"].size(), expected[key].size());
    for (size_t epoch = 0; epoch < expected[key].size(); ++epoch) {
      errors.loss = std::max(
          errors.loss,
          std::abs(result["epochs"][epoch][key].get<double>() / expected[key][epoch].get<double>() - 1));
    }
  }
  const TensorFile file = read_safetensors(box / "run/model.safetensors");
  EXPECT_EQ(file.tensors.size(), expected["tensors"].size());
  for (const auto& item : expected["tensors"].items()) {
    const std::vector<float> values = file.tensors.at(item.key()).floats();
    const std::vector<double> sample = item.value()["sample"];
    double squares = 0;
    for (size_t i = 0; i < sample.size(); ++i)
      squares += std::pow(values[i * 7919 % values.size()] - sample[i], 2);
    errors.tensors =
        std::max(errors.tensors, std::sqrt(squares / sample.size()) / item.value()["moved"].get<double>());
  }
  return errors;
}

class PyTorchParity : public ::testing::TestWithParam<std::tuple<std::string, std::string>> {};

TEST_P(PyTorchParity, LossesWeightsAndStatisticsMatch) {
  const auto& [name, device] = GetParam();
  SKIP_WITHOUT(device);
  const Errors errors = errors_of(name, device);
  EXPECT_LT(errors.loss, kLossTolerance);
  EXPECT_LT(errors.tensors, kTensorTolerance);
  std::printf("relative errors: loss %.1e, tensors %.1e\n", errors.loss, errors.tensors);
}

// Resetting the momentum at each step is the same as having none.
TEST(PyTorchParityCheck, FailsIfMomentumIsLost) {
  const Errors errors = errors_of("resnet8", "reference", "--mom 0");
  EXPECT_GT(errors.loss, 10 * kLossTolerance);
  EXPECT_GT(errors.tensors, 10 * kTensorTolerance);
}

std::string name_of_case(const ::testing::TestParamInfo<PyTorchParity::ParamType>& info) {
  return std::get<0>(info.param) + "_" + std::get<1>(info.param);
}

// "reference" runs the program that is planned for CUDA.
INSTANTIATE_TEST_SUITE_P(EveryBackEnd, PyTorchParity,
                         ::testing::Combine(::testing::Values("resnet8", "resnet8_three_workers"),
                                            ::testing::Values("reference", "cpu", "cuda_on_host", "gpu")),
                         name_of_case);

}  // namespace
}  // namespace trainctl::testing
