// Prints how many allocations a thousand steps make, then what some bad arguments do.
#include <cstdio>
#include <cstdlib>
#include <new>
#include <stdexcept>
#include <vector>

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

/// Lists of many lengths, and outcomes that come late.
static int count_among_candidates(const softpg::Policy& policy) {
  constexpr softpg::Size room = 1500;
  std::vector<double> rows(3 * room);
  for (std::size_t i = 0; i < rows.size(); ++i) rows[i] = static_cast<double>(i * i % 11);
  softpg::Decision first(policy, room), second(policy, room);
  allocations = 0;
  for (const softpg::Size count : {1, 3, 17, 64, 100, 1500, 2}) {
    const double observation[] = {static_cast<double>(count), 0};
    for (softpg::Decision* decision : {&first, &second})
      softpg::act(policy, *decision, observation, {rows.data(), count}, 0.3);
    softpg::observe(policy, second, 1, observation);
    softpg::observe(policy, first, 2, observation);
  }
  return std::printf("%d\n", allocations) < 0;
}

int main(int, char** arguments) {
  const auto policy = softpg::load(arguments[1]);
  if (softpg_candidate_features(policy.get()) != 0) return count_among_candidates(*policy);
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
  const double below_zero = -0.5;
  std::int64_t drawn = 0;
  if (softpg_sample(probs, 1, 3, nullptr, 1, &below_zero, &drawn) == SOFTPG_ERROR)
    std::puts(softpg_last_error());
  try {
    softpg::act(*softpg::new_table(2, 9, 0.1, 0.1, 1), decision, table, 0.3);
  } catch (const std::invalid_argument& error) {
    std::puts(error.what());
  }
}
