#include "lib/base/text/progress.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include "lib/base/text/terminal.h"
#include "lib/base/text/units.h"
#include "lib/base/text/width.h"

namespace trainctl {
namespace {

constexpr double kSecondsBetweenDraws = 0.2;
constexpr double kSecondsBetweenLines = 10;
constexpr int kWidestBar = 30;

}  // namespace

std::string clock_time(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

void Progress::erase_bar() {
  if (bar_shown_) std::fputs("\r\x1b[K", stderr);
  bar_shown_ = false;
}

void Progress::line(const std::string& text) {
  erase_bar();
  tell(text + '\n');
  since_drawn_.restart();
}

void Progress::start(const Extent& extent) {
  extent_ = extent;
  step_drawn_ = extent.steps_done;
  run_watch_.restart();
  since_drawn_.restart();
}

void Progress::step(int64_t number) {
  const int64_t steps = extent_.steps_per_epoch;
  const int64_t in_epoch = (number - 1) % steps + 1;
  if (width_ == 0 || number == step_drawn_ ||
      (since_drawn_.seconds() < kSecondsBetweenDraws && in_epoch != steps))
    return;
  const double latest =
      static_cast<double>((number - step_drawn_) * extent_.global_batch) / since_drawn_.seconds();
  images_per_second_ = images_per_second_ == 0 ? latest : 0.7 * images_per_second_ + 0.3 * latest;
  step_drawn_ = number;
  since_drawn_.restart();

  const double left = run_watch_.seconds() * static_cast<double>(extent_.epochs * steps - number) /
                      static_cast<double>(number - extent_.steps_done);
  const std::string head = fmt::format("epoch {}/{}", (number - 1) / steps + 1, extent_.epochs);
  const std::string tail =
      fmt::format("{}/{}  {:.0f} images/s  {} left", in_epoch, steps, images_per_second_, clock_time(left));
  const int64_t room = std::clamp<int64_t>(width_ - std::ssize(head) - std::ssize(tail) - 5, 0, kWidestBar);
  std::string bar(room * in_epoch / steps, '=');
  bar.resize(room, ' ');
  status(fmt::format("{} [{}] {}", head, bar, tail));
}

void Progress::images(int64_t done, int64_t total) {
  if (width_ == 0 && since_drawn_.seconds() < kSecondsBetweenLines) return;
  const double rate = static_cast<double>(done) / run_watch_.seconds();
  const std::string text = fmt::format("{}/{} images  {:.0f} images/s  {} left", done, total, rate,
                                       clock_time(static_cast<double>(total - done) / rate));
  width_ == 0 ? line(text) : status(text);
}

void Progress::downloaded(int64_t done, int64_t total) {
  const double pause = width_ == 0 ? kSecondsBetweenLines : kSecondsBetweenDraws;
  if (done == bytes_drawn_ || (done != total && since_drawn_.seconds() < pause)) return;
  bytes_drawn_ = done;
  since_drawn_.restart();
  const std::string text = fmt::format("downloaded {}{}", human_bytes(static_cast<double>(done)),
                                       total > 0 ? " of " + human_bytes(static_cast<double>(total)) : "");
  width_ == 0 || done == total ? line(text) : status(text);
}

void Progress::status(const std::string& text) {
  std::fputs(fmt::format("\r{}\x1b[K", first_cells(text, width_ - 1)).c_str(), stderr);
  bar_shown_ = true;
}

}  // namespace trainctl
