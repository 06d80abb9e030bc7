#include "lib/commands/explain/answer_text.h"

#include <fmt/core.h>

#include "lib/base/text/table.h"
#include "lib/base/text/units.h"

namespace trainctl {
namespace {

std::string break_even_text(const Json& bits_per_second) {
  if (bits_per_second.is_null()) return "no link";
  return bits_per_second == 0 ? "any link" : human_bandwidth(bits_per_second.get<double>() / 8);
}

std::string marked_name(const Json& codec) {
  return codec.at("name").get<std::string>() + (codec.value("is_advisable", true) ? "" : " *");
}

std::string unsafe_text(const Json& answer) {
  const Json& codecs = answer.at("codecs");
  const bool marks_any = std::any_of(codecs.begin(), codecs.end(),
                                     [](const Json& codec) { return !codec.value("is_advisable", true); });
  return marks_any ? "* --gc-type auto would not choose it for this run. It may cost accuracy.\n" : "";
}

std::string stores_text(const Json& answer) {
  Table table{{{"store", "uncompressed epoch", "auto would choose", "predicted epoch", "speed-up"}}};
  for (const Json& store : answer.at("stores")) {
    const int servers = store.at("servers");
    table.rows.push_back({servers == 0 ? "all-reduce" : counted(servers, "server"),
                          human_seconds(store.at("uncompressed_epoch_s")), store.at("name"),
                          human_seconds(store.at("epoch_s")),
                          fmt::format("{:.2f}x", store.at("speedup").get<double>())});
  }
  return table.as_text();
}

const char* baseline_of(const Json& stores) {
  return stores.front().at("servers") == 0 ? "uncompressed all-reduce" : "the uncompressed run";
}

std::string waiting_text(const Json& answer) {
  const Json& stores = answer.at("stores");
  const double computing = answer.at("step_s").get<double>() * answer.at("steps_per_epoch").get<double>();
  return fmt::format(
      "Under {}, {:.1f}% of a step waits for the network.\n", baseline_of(stores),
      100 * std::max(0.0, 1 - computing / stores.front().at("uncompressed_epoch_s").get<double>()));
}

/// For an answer, or for one of its links.
std::string advice_text(const Json& prediction) {
  const Json& advice = prediction.at("advice");
  const Json& stores = prediction.at("stores");
  const bool is_baseline = advice.at("epoch_s") == stores.front().at("uncompressed_epoch_s");
  return fmt::format("{}:\n  {}\n",
                     is_baseline ? "No safe codec gains 5%, so train without compression"
                                 : fmt::format("This should be {:.2f} times as fast as {}",
                                               advice.at("speedup").get<double>(), baseline_of(stores)),
                     advice.at(advice.at("command").is_null() ? "flags" : "command").get<std::string>());
}

std::string by_bandwidth_text(const Json& answer) {
  const Json& codecs = answer.at("codecs");
  Table table{{{"speed-up at"}, {"(uncompressed epoch)"}}};
  for (const Json& codec : codecs) table.rows.push_back({marked_name(codec)});
  std::string advice;
  for (const Json& link : answer.at("links")) {
    const std::string rate = human_bandwidth(link.at("bandwidth_bits_per_s").get<double>() / 8);
    table.rows[0].push_back(rate);
    table.rows[1].push_back(human_seconds(link.at("codecs").front().at("epoch_s")));
    for (size_t i = 0; i < codecs.size(); ++i)
      table.rows[i + 2].push_back(fmt::format("{:.2f}x", link["codecs"][i].at("speedup").get<double>()));
    if (link.contains("advice")) advice += fmt::format("At {}: {}", rate, advice_text(link));
  }
  table.rows[0].emplace_back("gains under 5% above");
  for (size_t i = 1; i < codecs.size(); ++i)
    table.rows[i + 2].push_back(break_even_text(codecs[i].at("break_even_bits_per_s")));
  return table.as_text() + unsafe_text(answer) + '\n' + advice;
}

}  // namespace

std::string answer_text(const Json& answer) {
  const auto text = [&](const char* key) { return answer.at(key).get<std::string>(); };
  const int servers = answer.at("servers");
  std::string out = fmt::format(
      "{} ({} parameters), {} with {}{}, {} an epoch\n", text("network"),
      with_commas(answer.at("parameters")), text("kv_store"), counted(answer.at("workers"), "worker"),
      servers > 0 ? " and " + counted(servers, "server") : "", counted(answer.at("steps_per_epoch"), "step"));
  out += fmt::format("compute: {} a step, {}\n", human_seconds(answer.at("step_s")),
                     answer.at("step_measured") == true ? "measured on " + text("device") : "as given");
  if (answer.contains("sampled_classes"))
    out += fmt::format(
        "sampled rows: {} classes, {} a step, which no codec shrinks; the rest is the dense layers'\n",
        with_commas(answer["sampled_classes"]), human_bytes(answer.at("sampled_bytes_per_step")));
  const bool has_several_links = answer.value("links", Json::array()).size() > 1;
  out += fmt::format("link: {}, latency {}, {}\n",
                     has_several_links ? "the rates below"
                                       : human_bandwidth(answer.at("bandwidth_bits_per_s").get<double>() / 8),
                     human_seconds(answer.at("latency_s")),
                     answer.at("link_measured") == true ? "measured between the ranks" : "as given");
  if (answer.at("step_measured") == false || answer.at("link_measured") == false)
    out += "This is a prediction for hardware that was not measured.\n";
  if (has_several_links) return out + '\n' + by_bandwidth_text(answer);

  Table table{
      {{"codec", "bytes a step", "codec time", "predicted epoch", "speed-up", "gains under 5% above"}}};
  for (const Json& codec : answer.at("codecs")) {
    const bool is_plain = table.rows.size() == 1;
    table.rows.push_back({marked_name(codec), human_bytes(codec.at("bytes_per_step")),
                          is_plain ? "-" : human_seconds(codec.at("codec_s")),
                          human_seconds(codec.at("epoch_s")),
                          fmt::format("{:.2f}x", codec.at("speedup").get<double>()),
                          is_plain ? "-" : break_even_text(codec.at("break_even_bits_per_s"))});
  }
  if (!answer.contains("advice")) return out + '\n' + table.as_text();
  return out + '\n' + table.as_text() + unsafe_text(answer) + '\n' + stores_text(answer) + '\n' +
         waiting_text(answer) + advice_text(answer);
}

}  // namespace trainctl
