#pragma once

#include <string>

#include "lib/base/core/stopwatch.h"

namespace trainctl {

/// Tells the user how a run is going, on standard error: lines, and on a terminal a bar below them.
class Progress {
 public:
  /// A width of 0 means no terminal.
  explicit Progress(int terminal_width) : width_(terminal_width) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { erase_bar(); }

  void line(const std::string& text);
  /// On a terminal, in the bar's place.
  void status(const std::string& text);

  struct Extent {
    int epochs = 1;
    int64_t steps_per_epoch = 1;
    int global_batch = 1;
    int64_t steps_done = 0;
  };
  void start(const Extent& extent);
  /// Steps count from 1 over the whole run.
  void step(int64_t number);
  /// For one pass over some images. Off a terminal, a line now and then.
  void images(int64_t done, int64_t total);
  /// For a download, whose `total` is 0 if it is unknown.
  void downloaded(int64_t done, int64_t total);
  /// Before anything else is printed.
  void erase_bar();

 private:
  int width_;
  Extent extent_;
  Stopwatch run_watch_, since_drawn_;
  int64_t step_drawn_ = 0, bytes_drawn_ = 0;
  double images_per_second_ = 0;
  bool bar_shown_ = false;
};

/// 3725 as "1:02:05".
std::string clock_time(double seconds);

}  // namespace trainctl
