#include "lib/commands/explain/candidates.h"

#include "lib/base/text/text.h"
#include "lib/distributed/compress/codec.h"
#include "lib/training/config/choice.h"
#include "lib/training/config/options.h"

namespace trainctl {
namespace {

struct Row {
  const char* type;
  const char* pull;
};

/// Scripts may count on this order.
constexpr std::array<Row, 13> kRows{{{"none", ""},
                                     {"2bit", ""},
                                     {"1bit", ""},
                                     {"2bit", "requantize"},
                                     {"1bit", "requantize"},
                                     {"powersgd", ""},
                                     {"topk", ""},
                                     {"2bit", "full"},
                                     {"1bit", "full"},
                                     {"float16", ""},
                                     {"bfloat16", ""},
                                     {"8bit", ""},
                                     {"plugin", ""}}};
/// Local steps are tried under this codec, and with at most the longest round that has been measured.
constexpr Row kForRounds = kRows[4];
constexpr std::array kRounds{4, 8, 16, 32, 64};

Candidate candidate_of(const Row& row, const std::string& every, Settings settings, const Settings& typed,
                       const Facts& facts) {
  const std::string type = row.type;
  const std::string pull = row.pull;
  for (const auto& [key, values] : typed) {
    const Condition own = meaning_of(key).only_with;
    if (own.key == "gc-type" ? type != "none" && own.holds_for(type)
                             : own.key == "sync-every" && every != "1")
      settings[key] = values;
  }
  settings["gc-type"] = {type};
  settings["gc-pull"] = pull.empty() ? std::vector<std::string>{} : std::vector{pull};
  settings["sync-every"] = {every};
  // 2bit cannot take a threshold of 0 or less, which 1bit can.
  if (type == "2bit" && parse_number<double>(as_given(settings).compression.threshold).value_or(1) <= 0)
    settings.erase("gc-threshold");
  const CompressionConfig resolved = resolve(settings, facts).compression;
  Candidate candidate{type, "--gc-type " + type, {}, {}, resolved};
  const auto add = [&](const std::string& key, const auto& value) {
    candidate.name += fmt::format(", {} {}", key.substr(key.find('-') + 1), value);
    candidate.flags += fmt::format(" --{} {}", key, value);
  };
  if (!pull.empty()) add("gc-pull", pull);
  if (resolved.codec.threshold) add("gc-threshold", resolved.threshold);
  if (resolved.codec.kind == CodecKind::low_rank) add("gc-rank", resolved.codec.rank);
  if (resolved.codec.kind == CodecKind::sparse) add("gc-ratio", resolved.codec.ratio);
  if (every != "1") add("sync-every", every);
  for (const auto& [key, values] : settings) {
    const std::string_view leader = meaning_of(key).only_with.key;
    const bool is_own = leader == "gc-type" || leader == "sync-every";
    if (!is_own || values.empty() || has_word("gc-pull gc-threshold gc-rank gc-ratio", key)) continue;
    const std::string option = plugin_option_in(key);
    candidate.flags +=
        option.empty() ? fmt::format(" --{} {}", key, shell_word(values.front()))
                       : fmt::format(" --{} {}", kPluginOptionKey, shell_word(option + '=' + values.front()));
  }
  return candidate;
}

std::string typed_word(const Settings& typed, const char* key, const char* unset) {
  return has(typed, key) ? typed.at(key).front() : unset;
}

/// Gives a harshness to each candidate that --gc-type auto may choose, and adds any such candidate that the
/// typed flags have displaced.
void add_safe_candidates(std::vector<Candidate>& all, const Settings& plain, const Facts& facts) {
  for (int harshness = 0; const Settings& safe : safe_settings(resolve(plain, facts))) {
    const std::string flags = as_flags(safe);
    auto found = std::ranges::find(all, flags, &Candidate::flags);
    if (found == all.end()) {
      found = all.insert(found, {safe.at("gc-type").front() +
                                     (safe.contains("gc-pull") ? ", requantized" : "") + ", as auto has it",
                                 flags,
                                 {},
                                 {},
                                 resolve(overlaid(plain, safe), facts).compression});
    }
    found->harshness = harshness++;
  }
}

}  // namespace

std::vector<Candidate> candidates_of(const Settings& plain, const Settings& typed, const Facts& facts) {
  const std::string every = typed_word(typed, "sync-every", "1");
  std::vector<Candidate> all;
  for (const Row& row : kRows) {
    if (std::string_view(row.type) != "plugin" || has(typed, "gc-plugin"))
      all.push_back(candidate_of(row, all.empty() ? "1" : every, plain, typed, facts));
  }
  if (every != "1") all.push_back(candidate_of(kRows.front(), every, plain, typed, facts));
  const RunConfig given = as_given(typed);
  const int longest_typed = std::max(given.compression.local.longest(), given.compression.local.delay);
  for (const int longer : kRounds) {
    if (longer > longest_typed && longer < all.front().compression.local.steps_per_epoch &&
        given.optimizer.class_share == 1)
      all.push_back(candidate_of(kForRounds, std::to_string(longer), plain, typed, facts));
  }
  add_safe_candidates(all, plain, facts);
  return all;
}

std::vector<Candidate> typed_candidates(const Settings& plain, const Settings& typed, const Facts& facts) {
  const CompressionConfig given = as_given(typed).compression;
  std::vector all{candidate_of(kRows.front(), "1", plain, typed, facts)};
  const bool is_coded = given.codec.kind != CodecKind::none;
  if (given.is_automatic) add_safe_candidates(all, plain, facts);
  if (is_coded || given.local.are_taken()) {
    const std::string type = name_of(given.codec.kind);
    const std::string pull = is_coded ? typed_word(typed, "gc-pull", "") : "";
    all.push_back(candidate_of({type.c_str(), pull.c_str()}, typed_word(typed, "sync-every", "1"), plain,
                               typed, facts));
  }
  for (int harshness = 0; Candidate & candidate : all) candidate.harshness = harshness++;
  return all;
}

}  // namespace trainctl
