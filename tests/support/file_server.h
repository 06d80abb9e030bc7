#pragma once

#include <arpa/inet.h>
#include <sys/socket.h>

#include <atomic>
#include <map>
#include <thread>

#include "lib/base/core/fingerprint.h"
#include "tests/support/sandbox.h"

namespace trainctl::testing {

/// Serves files over HTTP on the loopback interface, each with its SHA-256 for an ETag.
class FileServer {
 public:
  using Files = std::map<std::string, std::string>;

  /// With a token, it serves only the clients that send that token.
  explicit FileServer(Files files, std::string token = "")
      : files_(std::move(files)),
        token_(std::move(token)),
        listener_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof(address);
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    EXPECT_EQ(::bind(listener_.get(), generic, length) | ::listen(listener_.get(), 4) |
                  ::getsockname(listener_.get(), generic, &length),
              0);
    url = fmt::format("http://127.0.0.1:{}", ntohs(address.sin_port));
    thread_ = std::jthread([this] {
      while (answer(Descriptor(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)))) ++requests;
    });
  }
  ~FileServer() { ::shutdown(listener_.get(), SHUT_RDWR); }

  std::string url;
  std::atomic<size_t> hang_up_after = std::string::npos;
  std::atomic<bool> knows_ranges = true, garbles = false;
  std::atomic<size_t> furthest_start = 0;
  std::atomic<int> requests = 0;

 private:
  bool answer(const Descriptor& client) {
    std::string request(4096, 0);
    if (client.get() < 0 || ::recv(client.get(), request.data(), request.size(), 0) <= 0) return false;
    const std::string reply = "HTTP/1.1 " + reply_to(request);
    ::send(client.get(), reply.data(), reply.size(), MSG_NOSIGNAL);
    return true;
  }

  std::string reply_to(const std::string& request) {
    const auto refusal = [](const char* status) {
      return fmt::format("{}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n", status);
    };
    if (!token_.empty() && request.find("Bearer " + token_ + "\r\n") == std::string::npos)
      return refusal("401 Unauthorized");
    const size_t path = request.find(' ') + 1;
    const auto file = files_.find(request.substr(path, request.find(' ', path) - path));
    if (file == files_.end()) return refusal("404 Not Found");
    const std::string& content = file->second;
    const size_t range = request.find("Range: bytes=");
    const size_t start =
        knows_ranges && range != std::string::npos ? std::stoul(request.substr(range + 13)) : 0;
    furthest_start = std::max<size_t>(furthest_start, start);
    if (start >= content.size()) return refusal("416 Range Not Satisfiable");
    std::string body = request.starts_with("HEAD") ? "" : content.substr(start, hang_up_after);
    if (garbles && !body.empty()) ++body.back();
    return fmt::format("{}\r\nContent-Length: {}\r\nETag: \"{}\"\r\nConnection: close\r\n\r\n{}",
                       start == 0 ? "200 OK"
                                  : fmt::format("206 Partial\r\nContent-Range: bytes {}-{}/{}", start,
                                                content.size() - 1, content.size()),
                       content.size() - start, sha256_of(bytes_of(content)), body);
  }

  Files files_;
  std::string token_;
  Descriptor listener_;
  std::jthread thread_;
};

}  // namespace trainctl::testing
