#include "data/store.h"

#include <algorithm>
#include <future>
#include <numeric>
#include <thread>

namespace trainctl {

Selection first_items(std::shared_ptr<const ImageStore> store, int64_t count) {
  Selection selection{std::move(store), std::vector<int64_t>(count)};
  std::iota(selection.items.begin(), selection.items.end(), 0);
  return selection;
}

int classes_in(const Selection& selection) {
  int classes = 0;
  for (const int64_t item : selection.items) classes = std::max(classes, selection.store->label(item) + 1);
  return classes;
}

void for_each_in_parallel(size_t count, const std::function<void(size_t)>& visit) {
  std::vector<std::future<void>> threads(std::clamp(std::thread::hardware_concurrency(), 1U, 16U));
  for (size_t thread = 0; thread < threads.size(); ++thread) {
    threads[thread] = std::async(std::launch::async, [&visit, count, thread, step = threads.size()] {
      for (size_t i = thread; i < count; i += step) visit(i);
    });
  }
  for (auto& thread : threads) thread.get();
}

}  // namespace trainctl
