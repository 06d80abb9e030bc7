#include <gmock/gmock.h>

#include <atomic>
#include <csignal>

#include "lib/compress/payload.h"
#include "lib/dist/group.h"
#include "tests/support/backends.h"
#include "tests/support/jobs.h"

namespace trainctl::testing {
namespace {

using ::testing::HasSubstr;

constexpr const char* kSmallRun =
    "--dataset shapes --network resnet8 --num-examples 26 --num-val-examples 7 --num-epochs 2 --lr 0.01 ";

std::string weights_in(const Sandbox& box, const std::string& folder) {
  return read_text(box / (folder + "/model.safetensors"));
}

class Replicas : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { SKIP_WITHOUT(GetParam()); }
  /// The device's own flag for N replicas on it.
  static std::string replicas(int count) {
    return GetParam() == "gpu" ? std::string("--gpus 0,0,0,0").substr(0, 6 + 2 * count)
                               : fmt::format("--cpu-replicas {}", count);
  }
  nlohmann::json train(const std::string& folder, const std::string& flags) {
    return train_in_process(box, folder, GetParam(), kSmallRun + flags);
  }

  Sandbox box;
};

TEST_P(Replicas, OneGlobalBatchAndBnGroupGiveOneResult) {
  const std::string common = "--global-batch-size 12 --bn-group 3 --dropout 0.2 ";
  const auto one = train("one", common);
  std::vector<std::string> layouts{
      "--accumulate 4", replicas(4), replicas(2) + " --kv-store local --accumulate 2",
      replicas(2) + " --kv-store dist_allreduce", replicas(2) + " --kv-store dist_sync -s 3"};
  if (GetParam() == "gpu") layouts.emplace_back("--gpus 0 --kv-store nccl");
  for (size_t i = 0; i < layouts.size(); ++i) {
    SCOPED_TRACE(layouts[i]);
    const auto result = train(std::to_string(i), common + layouts[i]);
    EXPECT_LT(largest_difference(box / "one/model.safetensors", box / fmt::format("{}/model.safetensors", i)),
              kLayoutTolerance);
    EXPECT_EQ(result["epochs"][1]["val_examples"], 7);
    EXPECT_NEAR(result["epochs"][1]["val_loss"], one["epochs"][1]["val_loss"], kLayoutTolerance);
  }
  train("other", "--global-batch-size 12 --bn-group 6 --dropout 0.2");
  EXPECT_GT(largest_difference(box / "one/model.safetensors", box / "other/model.safetensors"),
            10 * kLayoutTolerance);
}

TEST_P(Replicas, WithNoServerEachDeviceCompressesAsAWorkerWould) {
  int index = 0;
  for (const std::string codec : {"1bit", "2bit", "2bit --gc-pull requantize", "powersgd", "topk"}) {
    const std::string flags = fmt::format("--global-batch-size 12 --gc-type {} ", codec);
    const std::string name = std::to_string(++index);
    const auto devices = train(name + "-devices", flags + replicas(3));
    train(name + "-workers", flags + "--kv-store dist_sync -n 3");
    EXPECT_TRUE(weights_in(box, name + "-devices") == weights_in(box, name + "-workers")) << codec;
    EXPECT_GT(devices["epochs"][0]["push_bytes"], 0);
  }
}

TEST_P(Replicas, AStopInMidEpochResumesExactly) {
  int index = 0;
  for (const std::string& layout :
       {std::string("--optimizer adam --lr-schedule cosine"), replicas(2) + " --gc-type 1bit",
        replicas(2) + " --kv-store dist_sync -s 2 --gc-type 2bit --accumulate 2",
        replicas(2) + " --gc-type 2bit --gc-pull requantize",
        replicas(2) + " --gc-type topk --gc-warmup-epochs 1",
        std::string("--kv-store dist_sync -s 2 --gc-type 1bit --gc-pull requantize"),
        std::string("--kv-store dist_sync -s 2 --gc-type powersgd")}) {
    SCOPED_TRACE(layout);
    const std::string whole = fmt::format("whole{}", ++index);
    const std::string cut = fmt::format("cut{}", index);
    const std::string flags = "--global-batch-size 8 " + layout;
    const auto unbroken = train(whole, flags);
    std::atomic<int> polls = 0;
    const auto stop_soon = [&] {
      return ++polls > (layout.find("dist_") != std::string::npos ? 12 : 2) ? SIGTERM : 0;
    };
    EXPECT_EQ(run_in_process(fmt::format("{}{} --output-dir {}", kSmallRun, flags, box / cut),
                             hardware_of(GetParam()), stop_soon),
              143);
    EXPECT_EQ(read_json(box / (cut + "/result.json"))["status"], "interrupted");

    const auto resumed = train_in_process(box, cut, GetParam(), "--resume");
    EXPECT_EQ(weights_in(box, cut), weights_in(box, whole));
    for (const char* key : {"steps", "train_examples", "train_accuracy", "val_loss", "push_bytes"}) {
      EXPECT_EQ(resumed["epochs"][0][key], unbroken["epochs"][0][key]) << key;
    }
    EXPECT_NEAR(resumed["epochs"][0]["train_loss"], unbroken["epochs"][0]["train_loss"], 1e-12);
  }
}

TEST_P(Replicas, AFailureOnOneEndsThemAll) {
  const std::string flags = fmt::format("--batch-size 8 --lr 1e30 {} --kv-store ", replicas(2));
  for (const char* store : {"local", "device", "dist_async"}) {
    EXPECT_THAT([&] { train(store, flags + store); },
                ::testing::ThrowsMessage<Error>(HasSubstr("non-finite")));
  }
}

INSTANTIATE_TEST_SUITE_P(On, Replicas, ::testing::Values("cpu", "gpu"),
                         [](const auto& p) { return p.param; });

/// Adds on the host, in place of NCCL.
class HostCollective final : public Collective {
 public:
  explicit HostCollective(std::unique_ptr<Transport> link) : link_(std::move(link)) {}

  void all_reduce(float* values, int64_t count) override {
    const Group group(*link_, 0);
    const std::vector<Bytes> all = group.gather(copy_of(bytes_of(std::span(values, count))));
    std::vector<Payload> payloads(all.size());
    for (size_t i = 0; i < all.size(); ++i) payloads[i].floats = all[i];
    const Bytes sum = group.broadcast(all.empty() ? Bytes{} : add_payloads(payloads, {}).floats);
    std::memcpy(values, sum.data(), sum.size());
  }

 private:
  std::unique_ptr<Transport> link_;
};

TEST(CollectiveStore, GivesWhatPeerCopiesGive) {
  SKIP_WITHOUT("cpu");
  const Sandbox box;
  Hardware hardware = hardware_of("cpu");
  hardware.nccl = [](const std::vector<Device*>& devices) {
    std::vector<std::unique_ptr<Collective>> collectives;
    for (auto& link : make_local_transports(static_cast<int>(devices.size())))
      collectives.push_back(std::make_unique<HostCollective>(std::move(link)));
    return collectives;
  };
  for (const char* store : {"nccl", "device"}) {
    run_in_process(fmt::format("{}--batch-size 12 --num-gpus 3 --kv-store {} --output-dir {}", kSmallRun,
                               store, box / store),
                   hardware, [] { return 0; });
  }
  EXPECT_TRUE(weights_in(box, "nccl") == weights_in(box, "device"));
}

TEST(AsyncStore, WithOneWorkerItIsTheSynchronousRunAndResumes) {
  SKIP_WITHOUT("cpu");
  const Sandbox box;
  for (const std::string codec : {"none", "2bit"}) {
    const std::string flags = fmt::format(
        "{}--batch-size 8 --cpu-replicas 2 --optimizer adam -n 1 --gc-threshold 0.5 --gc-type {} "
        "--lr-step-epochs 1 ",
        kSmallRun, codec);
    train_in_process(box, codec + "-sync", "cpu", flags + "--kv-store dist_sync");
    train_in_process(box, codec + "-async", "cpu", flags + "--kv-store dist_async -s 3 --num-epochs 1");
    train_in_process(box, codec + "-async", "cpu", "--resume --num-epochs 2");
    EXPECT_LT(largest_difference(box / (codec + "-sync/model.safetensors"),
                                 box / (codec + "-async/model.safetensors")),
              1e-6);
  }
}

}  // namespace
}  // namespace trainctl::testing
