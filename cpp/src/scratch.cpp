// Where kernels get working memory that is too large for the stack.
#include <functional>
#include <memory>
#include <new>

#include "support.hpp"

namespace softpg {
namespace {

constexpr std::size_t cache_line = 64;

struct Loan {
  const void* begin = nullptr;
  void* next = nullptr;
  std::size_t left = 0;
};

thread_local Loan loan;

}  // namespace

LentRoom::LentRoom(void* memory, std::size_t bytes) { loan = {memory, memory, bytes}; }
LentRoom::~LentRoom() { loan = {}; }

void* take_scratch(std::size_t bytes) {
  void* memory = std::align(cache_line, bytes, loan.next, loan.left);
  if (memory == nullptr) return ::operator new(bytes, std::align_val_t{cache_line});
  loan.next = static_cast<std::byte*>(memory) + bytes;
  loan.left -= bytes;
  return memory;
}

void release_scratch(void* memory) noexcept {
  const std::less<const void*> is_before;
  if (is_before(memory, loan.begin) || !is_before(memory, loan.next))
    ::operator delete(memory, std::align_val_t{cache_line});
}

}  // namespace softpg
