// How many threads to use, and keeping them safe across fork.
#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <string>
#include <thread>

#ifdef _OPENMP
#include <omp.h>
#include <pthread.h>
#elif defined(__linux__)
#include <sched.h>
#endif

#include "support.hpp"

namespace softpg {
namespace {

constexpr int most_threads = 1024;

/// The processors that one control group's quota pays for, in either version's files.
int group_quota(const std::string& group) {
  long long quota = 0;
  long long period = 0;
  if (!(std::ifstream("/sys/fs/cgroup" + group + "/cpu.max") >> quota >> period)) {
    std::ifstream("/sys/fs/cgroup/cpu" + group + "/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu" + group + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return most_threads;
  return static_cast<int>(std::min<long long>(most_threads, (quota + period - 1) / period));
}

/// OpenMP honours affinity but not a container's quota, which any enclosing group may set.
int processor_quota() {
  int quota = group_quota("");
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (!line.starts_with("0::") && line.find(":cpu,") == std::string::npos &&
        line.find(":cpu:") == std::string::npos) {
      continue;
    }
    std::string group = line.substr(std::min(line.find('/'), line.size()));
    for (; group.size() > 1; group.resize(group.rfind('/'))) {
      quota = std::min(quota, group_quota(group));
    }
  }
  return quota;
}

#ifdef _OPENMP
int offered_threads() { return omp_get_max_threads(); }

// GNU OpenMP's pool does not survive a fork, so it is shut down first and restarts on demand.
[[maybe_unused]] const int fork_handler =
    pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);
#elif defined(__linux__)
int offered_threads() {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}
#else
int offered_threads() { return std::max(1, static_cast<int>(std::thread::hardware_concurrency())); }
#endif

struct Threads {
  std::atomic<int> offered{offered_threads()};
  std::atomic<int> wanted{
      std::min(offered.load(), std::getenv("OMP_NUM_THREADS") ? most_threads : processor_quota())};
};

// Read at load, before anything such as threadpoolctl can lower OpenMP's limit for a while.
Threads& threads() noexcept {
  static Threads instance;
  return instance;
}
[[maybe_unused]] const Threads& at_load = threads();

}  // namespace

thread_local bool works_alone = false;

bool has_openmp() {
#ifdef _OPENMP
  return true;
#else
  return false;
#endif
}

// OpenMP's own setting is shared with other libraries, so it is followed but never changed.
int get_num_threads() {
  if (works_alone) return 1;
  const int offered = offered_threads();
  const int wanted = threads().wanted;
  return offered == threads().offered ? wanted : std::min(offered, wanted);
}

void set_num_threads(int count) {
  if (count < 1 || count > most_threads) {
    fail("the number of threads must be from 1 to %d, got %d", most_threads, count);
  }
  threads().offered = offered_threads();
  threads().wanted = count;
}

}  // namespace softpg
