#include "tests/support/jobs.h"

#include <future>

#include "lib/core/safetensors.h"
#include "lib/core/text.h"
#include "lib/train/job.h"
#include "lib/train/resolve.h"
#include "tests/support/backends.h"

namespace trainctl::testing {

TrainOptions options_from(const std::string& flags) {
  TrainOptions options;
  const std::vector<Flag> known = train_flags(options);
  std::vector<std::string> words = split(flags, " ");
  std::erase(words, "");
  for (size_t i = 0; i < words.size(); ++i) {
    const auto flag = std::find_if(known.begin(), known.end(), [&](const Flag& f) {
      const auto names = split(f.names, ",");
      return std::count(names.begin(), names.end(), words[i]) > 0;
    });
    if (flag == known.end()) fail("the test uses the unknown flag {}", words[i]);
    flag->set(flag->arity == Flag::Arity::none ? "1" : words.at(++i));
  }
  resolve_flags(options);
  return options;
}

nlohmann::json train_in_process(const Sandbox& sandbox, const std::string& folder, const std::string& device,
                                const std::string& flags) {
  TrainOptions options = options_from(flags + " --output-dir " + (sandbox / folder));
  resolve_ranks(options, std::nullopt);
  const auto make = [&](auto...) { return make_device(device); };
  const Hardware hardware{make, make, [] { return 0; }};
  const auto transports = make_local_transports(*options.num_servers + *options.num_workers);
  std::vector<std::future<int>> ranks;
  ranks.reserve(transports.size());
  for (const auto& transport : transports) {
    ranks.push_back(std::async(std::launch::async,
                               [&] { return run_job(options, *transport, hardware, [] { return 0; }); }));
  }
  for (auto& rank : ranks) EXPECT_EQ(rank.get(), 0);
  return read_json(sandbox.path() / folder / "result.json");
}

double largest_difference(const fs::path& a, const fs::path& b) {
  const TensorFile first = read_safetensors(a);
  const TensorFile second = read_safetensors(b);
  double largest = 0;
  for (const auto& [name, tensor] : first.tensors) {
    const std::vector<float> ours = tensor.floats();
    const std::vector<float> theirs = second.tensors.at(name).floats();
    for (size_t i = 0; i < ours.size(); ++i)
      largest = std::max<double>(largest, std::abs(ours[i] - theirs.at(i)));
  }
  return largest;
}

}  // namespace trainctl::testing
