// Prints how many allocations a thousand steps make, then what some bad arguments do.
#include <cstdio>
#include <cstdlib>
#include <new>
#include <stdexcept>

#include <softpg/arrays.hpp>
#include <softpg/softpg.hpp>

static int allocations = 0;

void* operator new(std::size_t size) {
  ++allocations;
  return std::malloc(size);
}
void* operator new(std::size_t size, std::align_val_t) {
  ++allocations;
  return std::aligned_alloc(64, (size + 63) / 64 * 64);
}
void operator delete(void* memory, std::align_val_t) noexcept { std::free(memory); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

int main(int, char** arguments) {
  const auto policy = softpg::load(arguments[1]);
  double probs[3], values[64], table[6] = {}, advantage = 1;
  std::int32_t rows[64];
  const std::int64_t zero = 0;
  softpg::Decision decision(*policy);
  allocations = 0;
  for (int step = 0; step < 1000; ++step) {
    const double observation[] = {step / 1000.0, 0};
    const softpg::Active active = softpg::encode(*policy, observation, rows, values);
    const softpg::Size action = softpg::decide(*policy, active, 0.3, probs);
    softpg::update(*policy, active, probs, action, 1 - softpg::value(*policy, active));
    softpg::act(*policy, decision, observation, 0.3);
    softpg::observe(*policy, decision, 1, observation);
    softpg_update_weights(table, 2, 3, 1, &zero, nullptr, &zero, &advantage, 0.1, SOFTPG_ALT,
                          nullptr, 1);
    softpg::run(softpg::Softmax<double>{{table, 1, 3}, probs});
  }
  std::printf("%d %.0f\n", allocations, table[0]);
  try {
    rows[0] = -1;
    softpg::decide(*policy, {rows, values}, 0.3, probs);
  } catch (const std::invalid_argument& error) {
    std::puts(error.what());
  }
  if (softpg_softmax(nullptr, 1, 3, nullptr, 1, probs) == SOFTPG_ERROR)
    std::puts(softpg_last_error());
  try {
    softpg::act(*softpg::new_table(2, 9, 0.1, 0.1, 1), decision, table, 0.3);
  } catch (const std::invalid_argument& error) {
    std::puts(error.what());
  }
}
