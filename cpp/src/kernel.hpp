// What every kernel needs. Kernels are compiled once per instruction set, each in a namespace of
// its own, so that the linker cannot give an older processor a newer set's copy of a function.
// For the same reason they use no standard containers.
#pragma once

#ifdef _OPENMP
#include <omp.h>
#endif

#include <new>
#include <type_traits>

#include "support.hpp"

/// Makes `function` this instruction set's kernel for a job. Use it in namespace softpg.
#define SOFTPG_KERNEL(Job, function)                         \
  template <>                                                \
  Size execute<Target::SOFTPG_TARGET, Job>(const Job& job) { \
    return SOFTPG_TARGET::function(job);                     \
  }

#define SOFTPG_FLOAT_KERNELS(Job, function) \
  SOFTPG_KERNEL(Job<float>, function)       \
  SOFTPG_KERNEL(Job<double>, function)

namespace softpg::SOFTPG_TARGET {

constexpr Size smaller(Size a, Size b) { return a < b ? a : b; }
constexpr Size larger(Size a, Size b) { return a < b ? b : a; }

/// Calls body(begin, end) on ranges that cover [0, count) and start at multiples of `grain`, in
/// parallel if the items, of `cost` elements each, are worth it. Returns the results' bitwise or.
/// The body may throw only std::bad_alloc.
template <class Body>
Size in_parallel(Size count, [[maybe_unused]] Size cost, [[maybe_unused]] Size grain, Body body) {
#ifdef _OPENMP
  const Size grains = (count + grain - 1) / grain;
  const Size worth = smaller(grains, count * cost / elements_per_thread);
  const int threads = worth < 2 ? 1 : static_cast<int>(smaller(worth, get_num_threads()));
  if (threads > 1) {
    Size result = 0;
    Size starved = 0;
#pragma omp parallel for num_threads(threads) reduction(| : result, starved)
    for (Size part = 0; part < threads; ++part) {
      try {
        result |= body(grains * part / threads * grain,
                       smaller(count, grains * (part + 1) / threads * grain));
      } catch (const std::bad_alloc&) {
        starved = 1;
      }
    }
    if (starved != 0) throw std::bad_alloc();
    return result;
  }
#endif
  return body(Size{0}, count);
}

/// Calls body(count), with the count as a compile-time constant if it is one of the `common` ones,
/// so that loops of that length unroll.
template <Size... common, class Body>
Size with_count(Size count, Body body) {
  Size result = 0;
  const bool found =
      ((count == common && (result = body(std::integral_constant<Size, common>{}), true)) || ...);
  return found ? result : body(count);
}

/// Uninitialised working memory, on the stack when it is small.
template <class T>
class Scratch {
 public:
  explicit Scratch(Size count)
      : data_(count <= local_count ? local_ : static_cast<T*>(take_scratch(sizeof(T) * count))) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    if (data_ != local_) release_scratch(data_);
  }
  T* data() const { return data_; }
  T& operator[](Size index) const { return data_[index]; }

 private:
  static constexpr Size local_count = 1024;
  alignas(64) T local_[local_count];
  T* data_;
};

}  // namespace softpg::SOFTPG_TARGET
