#include <arpa/inet.h>
#include <sys/socket.h>

#include <atomic>
#include <thread>

#include "tests/support/cli.h"

namespace trainctl::testing {
namespace {

/// Serves one file over HTTP on the loopback interface.
class FileServer {
 public:
  explicit FileServer(std::string content)
      : content_(std::move(content)), listener_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof(address);
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    EXPECT_EQ(::bind(listener_.get(), generic, length) | ::listen(listener_.get(), 4) |
                  ::getsockname(listener_.get(), generic, &length),
              0);
    url = fmt::format("http://127.0.0.1:{}/archive.tar.gz", ntohs(address.sin_port));
    thread_ = std::jthread([this] {
      while (answer(Descriptor(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)))) ++requests;
    });
  }
  ~FileServer() { ::shutdown(listener_.get(), SHUT_RDWR); }

  std::string url;
  std::atomic<size_t> hang_up_after = std::string::npos;
  std::atomic<bool> knows_ranges = true;
  std::atomic<size_t> last_start = 0;
  std::atomic<int> requests = 0;

 private:
  bool answer(const Descriptor& client) {
    std::string request(4096, 0);
    if (client.get() < 0 || ::recv(client.get(), request.data(), request.size(), 0) <= 0) return false;
    const size_t range = request.find("Range: bytes=");
    const size_t start = last_start =
        knows_ranges && range != std::string::npos ? std::stoul(request.substr(range + 13)) : 0;
    const std::string reply =
        start >= content_.size()
            ? "HTTP/1.1 416 Range Not Satisfiable\r\nContent-Length: 2\r\n\r\nno"
            : fmt::format("HTTP/1.1 {}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{}",
                          start == 0 ? "200 OK"
                                     : fmt::format("206 Partial\r\nContent-Range: bytes {}-{}/{}", start,
                                                   content_.size() - 1, content_.size()),
                          content_.size() - start, content_.substr(start, hang_up_after));
    ::send(client.get(), reply.data(), reply.size(), MSG_NOSIGNAL);
    return true;
  }

  std::string content_;
  Descriptor listener_;
  std::jthread thread_;
};

class Fetch : public Cli {
 protected:
  Fetch() {
    write_cifar10(box, 3);
    box.write("escape", "an entry that points outside");
    run(box, "tar czPf archive.tar.gz cifar-10-batches-bin escape --transform 's,^escape,../../escaped,'");
    server.emplace(read_text(box / "archive.tar.gz"));
    md5 = run(box, "md5sum archive.tar.gz").out.substr(0, 32);
  }

  Outcome fetch(bool with_md5 = true) {
    return run(box, fmt::format("env no_proxy=127.0.0.1 trainctl data fetch cifar10 --url {} {}", server->url,
                                with_md5 ? "--md5 " + md5 : ""));
  }
  std::vector<std::string> cached() const {
    std::vector<std::string> names;
    for (const auto& entry : fs::directory_iterator(box / "cache/trainctl"))
      names.push_back(entry.path().filename());
    return names;
  }

  std::optional<FileServer> server;
  std::string md5;
};

TEST_F(Fetch, GoesOnAfterAnInterruptionAndTrainingFindsIt) {
  server->hang_up_after = 5000;
  EXPECT_EQ(fetch().status, 1);
  EXPECT_THAT(cached(), ::testing::ElementsAre("cifar-10-binary.tar.gz.partial"));
  server->hang_up_after = std::string::npos;
  const Outcome second = fetch();
  EXPECT_EQ(second.out, box / "cache/trainctl/cifar-10-batches-bin\n") << second.err;
  EXPECT_THAT(second.err, HasSubstr("downloaded"));
  EXPECT_EQ(server->last_start, 5000);
  EXPECT_THAT(cached(), ::testing::ElementsAre("cifar-10-batches-bin"));
  EXPECT_FALSE(fs::exists(box / "cache/escaped"));

  EXPECT_EQ(fetch().status, 0);
  EXPECT_EQ(train("run", "")["dataset"]["name"], "cifar10");
  EXPECT_EQ(server->requests, 2);
}

TEST_F(Fetch, StartsOverIfTheServerCannotResume) {
  server->knows_ranges = false;
  box.write("cache/trainctl/cifar-10-binary.tar.gz.partial", "the start of something else");
  EXPECT_EQ(fetch().status, 0);
  EXPECT_EQ(read_text(box / "cache/trainctl/cifar-10-batches-bin/test_batch.bin"),
            read_text(box / "cifar-10-batches-bin/test_batch.bin"));
}

TEST_F(Fetch, StartsOverIfWhatItHasIsNotTheStartOfTheArchive) {
  const size_t whole = fs::file_size(box / "archive.tar.gz");
  for (const std::string& url : {server->url, "file://" + (box / "archive.tar.gz")}) {
    for (const size_t size : {whole / 2, whole, whole + 1, size_t{3} << 30}) {
      fs::remove_all(box / "cache");
      fs::resize_file(box.write("cache/trainctl/cifar-10-binary.tar.gz.partial", "something else"), size);
      const Outcome outcome = run(
          box, fmt::format("env no_proxy=127.0.0.1 trainctl data fetch cifar10 --url {} --md5 {}", url, md5));
      EXPECT_EQ(outcome.status, 0) << url << " after " << size << " bytes: " << outcome.err;
      EXPECT_THAT(cached(), ::testing::ElementsAre("cifar-10-batches-bin"));
    }
  }
}

TEST_F(Fetch, UnpacksAPaxArchiveWithNamesOutsideAsciiInAnyLocale) {
  box.write("说明.txt", "not one of the set's files");
  box.write("make",
            "LC_ALL=C.UTF-8 tar czf pax.tar.gz --format=pax --owner=josé:1000 说明.txt cifar-10-batches-bin "
            "--transform 's,^cifar,数据/cifar,'");
  ASSERT_EQ(run(box, "bash make").status, 0);
  for (const char* locale : {"C", "C.UTF-8"}) {
    fs::remove_all(box / "cache");
    const Outcome outcome =
        run(box, fmt::format("env LC_ALL={} trainctl data fetch cifar10 --url file://{} --md5 {}", locale,
                             box / "pax.tar.gz", run(box, "md5sum pax.tar.gz").out.substr(0, 32)));
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_EQ(read_text(box / "cache/trainctl/cifar-10-batches-bin/test_batch.bin"),
              read_text(box / "cifar-10-batches-bin/test_batch.bin"));
  }
}

TEST_F(Fetch, NoEntryOfAnArchiveWritesOutsideTheCache) {
  box.write("outside/test_batch.bin", "mine");
  box.write("make", R"(set -e
    ln -s "$PWD/outside" way-out
    ln -s "$PWD/outside/test_batch.bin" link
    add() { tar rPf hostile.tar "$1" --transform "s,^$1,$2,S"; }
    add way-out way-out
    add link cifar-10-batches-bin/test_batch.bin
    for name in way-out/test_batch.bin "$PWD/outside/test_batch.bin" ../../../outside/test_batch.bin ../../outside/new; do
      add escape "$name"
    done
    tar rf hostile.tar cifar-10-batches-bin)");
  ASSERT_EQ(run(box, "bash make").status, 0);
  server.emplace(read_text(box / "hostile.tar"));
  md5 = run(box, "md5sum hostile.tar").out.substr(0, 32);
  const Outcome outcome = fetch();
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(run(box, "find outside cache -mindepth 1 -not -path 'cache/trainctl/*'").out,
            "outside/test_batch.bin\ncache/trainctl\n");
  EXPECT_EQ(read_text(box / "outside/test_batch.bin"), "mine");
  EXPECT_EQ(run(box, "find cache -type l").out, "");
}

TEST_F(Fetch, AWrongChecksumLeavesNothing) {
  const Outcome outcome = fetch(false);
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr(md5 + ", not c32a1d4ab5d03f1284b67883e8d87530"));
  EXPECT_THAT(cached(), ::testing::IsEmpty());
}

}  // namespace
}  // namespace trainctl::testing
