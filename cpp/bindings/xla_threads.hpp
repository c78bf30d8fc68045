// Shares a job among XLA's own threads. An OpenMP team would spin on the cores that XLA's next
// operation needs, and each of XLA's threads would start a team of its own.
#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <memory>
#include <thread>
#include <utility>

#include <xla/ffi/api/ffi.h>

#include "softpg/runtime.hpp"

namespace softpg::python {

/// Parts of a job, which threads claim in turn. A thread that comes too late finds none left, so
/// the caller never waits for a busy pool.
struct SharedParts {
  Size count = 0;
  std::function<void(Size)> body;
  std::atomic<Size> claimed = 0;
  std::atomic<Size> finished = 0;
  std::atomic<bool> failed = false;

  void work() noexcept {
    const WorkingAlone alone;
    for (Size part = claimed++; part < count; part = claimed++) {
      try {
        body(part);
      } catch (...) {
        failed = true;
      }
      ++finished;
    }
  }
};

/// Calls body(begin, count) on ranges that cover `items` of `cost` elements each. Returns whether
/// none of the calls threw.
template <class Body>
bool in_pool(xla::ffi::ThreadPool& pool, Size items, Size cost, Body body) {
  constexpr Size elements_per_part = 65536;
  const Size each = std::max<Size>(1, elements_per_part / std::max<Size>(1, cost));
  const auto parts = std::make_shared<SharedParts>();
  parts->count = (items + each - 1) / each;
  parts->body = [&](Size part) { body(part * each, std::min(each, items - part * each)); };
  if (parts->count > 1) {
    const Size threads = std::min<Size>({parts->count, pool.num_threads(), get_num_threads()});
    for (Size helper = 1; helper < threads; ++helper) pool.Schedule([parts] { parts->work(); });
  }
  parts->work();
  while (parts->finished < parts->count) std::this_thread::yield();
  return !parts->failed;
}

}  // namespace softpg::python
