#include "lib/training/checkpoint/hub_download.h"

#include "lib/base/core/error.h"
#include "lib/base/core/fingerprint.h"
#include "lib/base/os/cache.h"
#include "lib/base/os/download.h"
#include "lib/base/os/machine.h"
#include "lib/base/text/terminal.h"
#include "lib/base/text/text.h"
#include "lib/base/text/units.h"
#include "lib/training/checkpoint/hub_config.h"
#include "lib/training/checkpoint/weight_files.h"

namespace trainctl {
namespace {

constexpr int64_t kMostHubFileBytes = int64_t{10} << 30;

std::string variable_or(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != 0 ? value : otherwise;
}

class HubModel {
 public:
  explicit HubModel(std::string_view typed) : typed_(printable(typed)) {
    constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
    const std::vector<std::string> named = split(typed.substr(kHubPrefix.size()), "@");
    words_ = split(named.front(), "/");
    words_.push_back(named.size() > 1 ? named.back() : "main");
    const auto is_sound = [&](const std::string& word) {
      return !word.empty() && !word.starts_with('.') && word.find_first_not_of(kLetters) == std::string::npos;
    };
    if (named.size() > 2 || words_.size() != 3 || !std::ranges::all_of(words_, is_sound))
      refuse("{} is no name of a model. Write it as hf:OWNER/NAME, such as hf:facebook/dinov2-small", typed_);
    while (hub_.ends_with('/')) hub_.pop_back();
  }

  fs::path folder() const { return cache_directory() / "models" / words_[0] / (words_[1] + '@' + words_[2]); }

  void download_into(const fs::path& staging) const {
    if (!take(kModelFile, staging)) {
      if (take(kShardIndexFile, staging)) {
        for (const std::string& shard : shards_named_in(staging / kShardIndexFile)) {
          if (!take(shard, staging))
            refuse("{} lacks its shard {}. Use other weights", typed_, printable(shard));
        }
      } else if (!take(kPickledModelFile, staging)) {
        refuse(
            "{} has no model {} with a {} or {}. Check the name, and for a private or gated model set "
            "HF_TOKEN",
            hub_, typed_, kModelFile, kPickledModelFile);
      }
    }
    take(kHubConfigFile, staging);
    take(kPreprocessorFile, staging);
  }

 private:
  /// False if the hub has no such file. It answers a stranger alike for a private model and a missing one.
  bool take(const std::string& name, const fs::path& staging) const {
    const Source source{fmt::format("{}/{}/{}/resolve/{}/{}", hub_, words_[0], words_[1], words_[2], name),
                        variable_or("HF_TOKEN", "")};
    Transfer about = ask_about(source);
    if (about.status == 401 || about.status == 403 || about.status == 404) return false;
    check(about, source);
    std::string version = about.headers[about.headers.contains("x-linked-etag") ? "x-linked-etag" : "etag"];
    std::erase(version, '"');
    // Only the start of the same version of the file is continued.
    const fs::path partial =
        staging / fmt::format("{}.{}.partial", name, hexadecimal(fingerprint(bytes_of(version))));
    const bool has_checksum = version.size() == 64;  // The version of a large file is its SHA-256.
    const auto has_right_sum = [&](const fs::path& file) {
      return sha256_of(read_file(file, kMostHubFileBytes)) == version;
    };
    if (has_checksum && fs::exists(staging / name) && has_right_sum(staging / name)) return true;
    if (version.empty()) fs::remove(partial);
    tell(fmt::format("fetching {} of {}\n", printable(name), typed_));
    Transfer transfer = download(source, partial, kMostHubFileBytes);
    if (transfer.end == Transfer::End::cannot_resume && fs::remove(partial))
      transfer = download(source, partial, kMostHubFileBytes);
    check(transfer, source);
    if (has_checksum && !has_right_sum(partial) && fs::remove(partial))
      refuse("{} does not have the checksum that the hub gives for it. Run the command again", source.url);
    fs::rename(partial, staging / name);
    return true;
  }

  void check(const Transfer& transfer, const Source& source) const {
    using enum Transfer::End;
    if (transfer.end == bad_url) refuse("HF_ENDPOINT is {}, which is no URL. Mend or unset it", hub_);
    if (transfer.end == too_large)
      refuse("{} is past the limit of {}. Use smaller weights", source.url, human_bytes(kMostHubFileBytes));
    if (transfer.end != done)
      refuse("cannot download {}: {}. Run the command again to go on, or set HF_ENDPOINT to a mirror",
             source.url, transfer.cause);
  }

  std::string typed_;
  std::string hub_ = variable_or("HF_ENDPOINT", "https://huggingface.co");
  std::vector<std::string> words_;  // The owner, the name and the revision.
};

}  // namespace

fs::path fetch_hub_model(std::string_view name) {
  const HubModel model(name);
  return made_once(model.folder(), [&](const fs::path& staging) { model.download_into(staging); });
}

}  // namespace trainctl
