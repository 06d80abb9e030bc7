#include "tests/support/cli.h"
#include "tests/support/file_server.h"

namespace trainctl::testing {
namespace {

class Fetch : public Cli {
 protected:
  Fetch() {
    write_cifar10(box, 3);
    box.write("escape", "an entry that points outside");
    run(box, "tar czPf archive.tar.gz cifar-10-batches-bin escape --transform 's,^escape,../../escaped,'");
    server.emplace(FileServer::Files{{"/archive.tar.gz", read_text(box / "archive.tar.gz")}});
    md5 = run(box, "md5sum archive.tar.gz").out.substr(0, 32);
  }

  Outcome fetch(bool with_md5 = true) {
    return run(box,
               fmt::format("env no_proxy=127.0.0.1 trainctl data fetch cifar10 --url {}/archive.tar.gz {}",
                           server->url, with_md5 ? "--md5 " + md5 : ""));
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
  EXPECT_EQ(server->furthest_start, 5000);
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
  for (const std::string& url : {server->url + "/archive.tar.gz", "file://" + (box / "archive.tar.gz")}) {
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
  server.emplace(FileServer::Files{{"/archive.tar.gz", read_text(box / "hostile.tar")}});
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
