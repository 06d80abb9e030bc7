#include "lib/commands/bench/plugin_check.h"

#include <fmt/ranges.h>

#include <cmath>

#include "data/sharding.h"
#include "lib/base/core/fingerprint.h"
#include "lib/base/core/stopwatch.h"
#include "lib/base/os/machine.h"
#include "lib/base/text/table.h"
#include "lib/base/text/text.h"
#include "lib/base/text/units.h"
#include "lib/distributed/compress/plugin_trial.h"
#include "lib/training/config/resolve.h"
#include "lib/training/replica/replica.h"
#include "lib/training/train/devices.h"
#include "lib/training/train/own_network.h"

namespace trainctl {
namespace {

constexpr int kTimedCalls = 3;

struct Gradient {
  RunConfig config;
  Bucket layout;
  std::vector<float> values;
};

/// Of a new model, summed over its first batch.
Gradient first_gradient(const Settings& typed, const Hardware& hardware) {
  const Data data = open_data(resolve(typed).data.source);
  Facts facts{.data = summarize(data), .core_share = core_pool().cores};
  const OwnNetwork own = find_own_network(resolve(typed, facts), typed, facts.weights, hardware);
  own.add_to(facts);
  const RunConfig c = resolve(typed, facts);
  const Graph graph = build_graph(c);
  auto device = make_worker_device(c, 0, 0, hardware);
  const PlanOptions plan = plan_options(c, device->info().target);
  check_fits(graph, plan, device->free_bytes(), 1, demands_of(c, 1, 0));
  Replica replica(std::move(device), graph, plan);
  replica.prepare_training({});
  replica.load(own.initial ? *own.initial : ModelState::initial(graph, c.seed));
  Loader loader(*data.train, training_shard(epoch_order(data.train->size(), true, c.seed, 1), plan.batch, {}),
                {plan.batch, graph.input_shape().h, graph.input_shape().w, kImageChannels},
                c.data.augmentation, 1);
  replica.feed(loader.next());
  for (int bucket = 0; bucket < replica.segments(); ++bucket) replica.finish_bucket(bucket);
  const Bucket all = joined(replica.buckets());
  return {c, all, replica.memory().download<float>(all.in(Space::gradients))};
}

Settings without_options(Settings settings) {
  std::erase_if(settings, [](const auto& entry) { return !plugin_option_in(entry.first).empty(); });
  return settings;
}

struct Squares {
  double given = 0, lost = 0;

  double error() const { return given > 0 ? std::sqrt(lost / given) : 0; }
};

}  // namespace

Json check_plugin(const std::string& path, const Settings& typed, const Hardware& hardware) {
  if (path.empty()) refuse("plugin check needs a Python file. Pass one, such as plugins/qsgd.py");
  const RunConfig given = as_given(typed);
  const Plugin plugin{fs::absolute(path).lexically_normal(), read_plugin(path), given.launch.timeout,
                      given.compression.codec.plugin.options};
  PluginProcess sender(plugin);
  PluginProcess receiver(plugin);
  const Gradient gradient = first_gradient(without_options(typed), hardware);
  const Bucket& all = gradient.layout;
  CodecConfig codec = gradient.config.compression.codec;
  codec.plugin = plugin;
  for (PluginProcess* process : {&sender, &receiver}) process->open(all, std::nullopt);
  int steps = 0;
  PluginStep step;
  const auto encode_by = [&](PluginProcess& process, const std::vector<float>& values) {
    return process.encode(all, bytes_of(values), step);
  };
  const auto decode_by = [&](PluginProcess& process, const Bytes& payload) {
    return values_of<float>(process.decode(all, {payload}, step).own);
  };
  const auto next_step = [&] {
    step = PluginStep::of(codec, ++steps, 0, all.slices.size(), all.slices.size());
  };

  Bytes payload;
  std::vector<float> decoded;
  // A frozen or dead layer has a gradient of zeros.
  for (const std::vector<float>& values : {std::vector<float>(all.count), gradient.values}) {
    next_step();
    payload = encode_by(sender, values);
    decoded = decode_by(sender, payload);
    encode_by(receiver, values);
    if (decode_by(receiver, payload) == decoded) continue;
    fail(
        "the plugin {} decodes one payload differently in two processes. Make decode depend only on what all "
        "workers know, and draw from its seed",
        plugin.path);
  }
  check_resumes(codec, {all});
  double encode_seconds = HUGE_VAL, decode_seconds = HUGE_VAL;  // The least of several steps.
  for (int i = 0; i < kTimedCalls; ++i) {
    next_step();
    const Stopwatch watch;
    const Bytes timed = encode_by(sender, gradient.values);
    const double encoded_at = watch.seconds();
    decode_by(sender, timed);
    encode_seconds = std::min(encode_seconds, encoded_at);
    decode_seconds = std::min(decode_seconds, watch.seconds() - encoded_at);
  }

  Json tensors = Json::array();
  Squares whole;
  int64_t elements = 0;
  ByteSpan rest = payload;
  for (size_t i = 0; i < all.slices.size(); ++i) {
    const op::Slice& slice = all.slices[i];
    Squares own;
    for (int64_t at = slice.offset; at < slice.offset + slice.count; ++at) {
      own.given += std::pow(gradient.values[at], 2);
      own.lost += std::pow(gradient.values[at] - decoded[at], 2);
    }
    if (!std::isfinite(own.given))
      fail("the gradient of {} is not finite. Try another --network", all.tensors[i].name);
    const auto bytes = load<uint32_t>(rest);
    rest = rest.subspan(sizeof(bytes) + bytes);
    tensors.push_back({{"name", all.tensors[i].name},
                       {"shape", all.tensors[i].dims},
                       {"bytes", bytes},
                       {"error", own.error()}});
    whole = {whole.given + own.given, whole.lost + own.lost};
    elements += slice.count;
  }
  std::reverse(tensors.begin(), tensors.end());
  return {{"plugin", plugin.path},
          {"sha256", sha256_of(bytes_of(plugin.source))},
          {"network", gradient.config.model.spec.network},
          {"plain_bytes", elements * sizeof(float)},
          {"bytes", payload.size()},
          {"error", whole.error()},
          {"encode_s", encode_seconds},
          {"decode_s", decode_seconds},
          {"tensors", tensors}};
}

std::string plugin_check_text(const Json& findings) {
  Table table{{{"tensor", "shape", "bytes", "error"}}};
  for (const Json& tensor : findings.at("tensors")) {
    table.rows.push_back(
        {tensor.at("name"), fmt::format("{}", fmt::join(tensor.at("shape").get<std::vector<int64_t>>(), "x")),
         with_commas(tensor.at("bytes")), fmt::format("{:.3g}", tensor.at("error").get<double>())});
  }
  const double bytes = findings.at("bytes");
  const double plain = findings.at("plain_bytes");
  std::string text = fmt::format(
      "{}\n{} passes the round trip on a gradient of {}\nbytes: {} of {}, {:.1f} times fewer. Each worker "
      "receives every "
      "worker's payload\nerror: {:.3g}\nspeed: {} to encode, and {} to decode each worker's payload\n",
      table.as_text(), printable(findings.at("plugin").get<std::string>()),
      findings.at("network").get<std::string>(), human_bytes(bytes), human_bytes(plain), plain / bytes,
      findings.at("error").get<double>(), human_seconds(findings.at("encode_s")),
      human_seconds(findings.at("decode_s")));
  if (findings.at("error") >= 1)
    text +=
        "With an error of 1 or more the residual can grow without end. Scale the values down, or train with "
        "--gc-feedback 0\n";
  return text;
}

}  // namespace trainctl
