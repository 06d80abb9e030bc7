#include "lib/base/os/download.h"

#include <curl/curl.h>

#include <array>
#include <memory>

#include "lib/base/core/error.h"
#include "lib/base/text/progress.h"
#include "lib/base/text/terminal.h"
#include "lib/base/text/text.h"

namespace trainctl {
namespace {

class Request {
 public:
  explicit Request(const Source& source) : curl_(curl_easy_init(), curl_easy_cleanup) {
    if (!curl_) fail("cannot download {}: out of memory", source.url);
    set(CURLOPT_URL, source.url.c_str());
    set(CURLOPT_ERRORBUFFER, message_.data());
    set(CURLOPT_FAILONERROR, 1L);
    set(CURLOPT_FOLLOWLOCATION, 1L);
    set(CURLOPT_MAXREDIRS, 10L);
    set(CURLOPT_CONNECTTIMEOUT, 30L);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, 60L);
    set(CURLOPT_HEADERFUNCTION, curl_write_callback{keep_header});
    set(CURLOPT_HEADERDATA, &transfer_);
    if (source.token.empty()) return;
    set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    set(CURLOPT_XOAUTH2_BEARER, source.token.c_str());
  }

  template <class T>
  void set(CURLoption option, T value) {
    curl_easy_setopt(curl_.get(), option, value);
  }

  Transfer perform() {
    const CURLcode result = curl_easy_perform(curl_.get());
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &transfer_.status);
    transfer_.cause = message_.data();
    transfer_.end = end_of(result, transfer_.status);
    return transfer_;
  }

 private:
  static size_t keep_header(char* text, size_t /*one*/, size_t size, void* transfer) {
    const std::string_view line(text, size);
    if (const size_t colon = line.find(':'); colon != std::string_view::npos)
      static_cast<Transfer*>(transfer)->headers.emplace(lower_case(line.substr(0, colon)),
                                                        trimmed(line.substr(colon + 1)));
    return size;
  }

  static Transfer::End end_of(CURLcode result, long status) {
    constexpr long kRangeNotSatisfiable = 416;
    using enum Transfer::End;
    switch (result) {
      case CURLE_OK: return done;
      case CURLE_URL_MALFORMAT:
      case CURLE_UNSUPPORTED_PROTOCOL: return bad_url;
      case CURLE_ABORTED_BY_CALLBACK: return too_large;
      // Each protocol has its own way to say that it takes no offset, or that the file ends before it.
      case CURLE_RANGE_ERROR:
      case CURLE_BAD_DOWNLOAD_RESUME:
      case CURLE_FTP_COULDNT_USE_REST: return cannot_resume;
      default: return status == kRangeNotSatisfiable ? cannot_resume : failed;
    }
  }

  std::unique_ptr<CURL, void (*)(CURL*)> curl_;
  std::array<char, CURL_ERROR_SIZE> message_{};
  Transfer transfer_;
};

}  // namespace

Transfer ask_about(const Source& source) {
  Request request(source);
  request.set(CURLOPT_NOBODY, 1L);
  request.set(CURLOPT_TIMEOUT, 120L);
  return request.perform();
}

Transfer download(const Source& source, const fs::path& path, int64_t most_bytes) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "ab"), std::fclose);
  if (!file) fail("cannot write {}", path.string());
  struct Meter {
    int64_t start, most;
    Progress progress;
  } meter{static_cast<int64_t>(fs::file_size(path)), most_bytes, Progress(terminal_width())};
  const curl_xferinfo_callback report = [](void* context, curl_off_t total, curl_off_t done, curl_off_t,
                                           curl_off_t) {
    auto& [start, most, progress] = *static_cast<Meter*>(context);
    if (done > 0) progress.downloaded(start + done, total > 0 ? start + total : 0);
    return start + std::max(done, total) > most ? 1 : 0;
  };
  Request request(source);
  request.set(CURLOPT_WRITEDATA, file.get());
  request.set(CURLOPT_RESUME_FROM_LARGE, curl_off_t{meter.start});
  request.set(CURLOPT_NOPROGRESS, 0L);
  request.set(CURLOPT_XFERINFOFUNCTION, report);
  request.set(CURLOPT_XFERINFODATA, &meter);
  Transfer transfer = request.perform();
  if (std::fflush(file.get()) != 0) fail("cannot write {}. Make room on its disk", path.string());
  return transfer;
}

}  // namespace trainctl
