// Policies that Python has exported: reading the file, and coding observations as it does.
#include <array>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <span>
#include <vector>

#include "softpg/population.hpp"
#include "softpg/softpg.hpp"
#include "support.hpp"

namespace softpg {
namespace {

constexpr std::int64_t format = 1;
constexpr std::int64_t most_features = 2'147'483'647;

/// A file is this, then the coder, the weights, and the CRC-32 of all that in eight bytes.
struct Header {
  std::array<char, 8> magic;
  std::int64_t format;
  Policy policy;  ///< With null pointers.
};

struct Owned : Policy {
  std::vector<double> numbers;
};

/// The lines of a policy's coder.
struct FeatureMap {
  const double* low;
  const double* scale;
  const double* top;
  const double* cells;
  const double* offsets;

  explicit FeatureMap(const Policy& policy)
      : low(policy.coder),
        scale(low + policy.dimensions),
        top(scale + policy.dimensions),
        cells(top + policy.dimensions),
        offsets(cells + policy.dimensions) {}
  bool is_discrete(Size d) const { return top[d] == cells[d] - 1; }
};

std::uint32_t crc32(std::span<const std::byte> bytes, std::uint32_t crc = 0) {
  static constexpr auto table = [] {
    std::array<std::uint32_t, 256> remainders{};
    for (std::uint32_t byte = 0; byte < remainders.size(); ++byte) {
      std::uint32_t bits = byte;
      for (int i = 0; i < 8; ++i) bits = bits >> 1 ^ (bits & 1 ? 0xEDB88320 : 0);
      remainders[byte] = bits;
    }
    return remainders;
  }();
  crc = ~crc;
  for (const std::byte byte : bytes)
    crc = table[(crc ^ std::to_integer<std::uint32_t>(byte)) & 0xFF] ^ crc >> 8;
  return ~crc;
}

bool has_sound_sizes(const Policy& policy) {
  const auto within = [](std::int64_t x, std::int64_t low, std::int64_t high) {
    return low <= x && x <= high;
  };
  const std::int64_t coded = policy.grids ? policy.grids : policy.dimensions;
  return within(policy.features, 1, most_features) && within(policy.actions, 1, 1 << 24) &&
         within(policy.grids, 0, 4096) &&
         within(policy.dimensions, 1, policy.grids ? Locate::most_dimensions : most_features) &&
         within(policy.active, policy.grids ? coded : coded + 1, coded + 1);
}

/// Whether every row that the coder can give is one of the policy's.
bool has_sound_coder(const Policy& policy) {
  const FeatureMap coder(policy);
  double rows = policy.grids ? static_cast<double>(policy.grids) : 0;
  for (Size d = 0; d < policy.dimensions; ++d) {
    if (!(coder.top[d] >= 0 && coder.top[d] <= coder.cells[d])) return false;
    for (Size grid = 0; grid < policy.grids; ++grid) {
      const double offset = coder.offsets[grid * policy.dimensions + d];
      if (!(offset >= 0 && coder.top[d] + offset < coder.cells[d])) return false;
    }
    rows =
        policy.grids ? rows * coder.cells[d] : rows + (coder.is_discrete(d) ? coder.cells[d] : 1);
  }
  return rows <= static_cast<double>(policy.features);
}

void check_observation(const Policy& policy, const FeatureMap& coder, const double* observation) {
  for (Size d = 0; d < policy.dimensions; ++d) {
    const double place = observation[d] - coder.low[d];
    if (coder.is_discrete(d) ? !(place >= 0 && place <= coder.top[d] && place == std::floor(place))
                             : !std::isfinite(observation[d])) {
      fail("observation[%td] must be finite and, if discrete, in its space; got %g", d,
           observation[d]);
    }
  }
}

void encode_linear(const Policy& policy, const FeatureMap& coder, const double* observation,
                   std::int32_t* rows, double* values) {
  if (values == nullptr) fail("values is needed, because the model is linear");
  double first = 0;
  for (Size d = 0; d < policy.dimensions; ++d) {
    const bool discrete = coder.is_discrete(d);
    rows[d] = static_cast<std::int32_t>(first + (discrete ? observation[d] - coder.low[d] : 0));
    values[d] = discrete ? 1 : observation[d];
    first += discrete ? coder.cells[d] : 1;
  }
  values[policy.dimensions] = 1;
}

}  // namespace

void refuse_feature(const Policy& policy, std::int32_t row) {
  fail("a state or feature must be from 0 to %td, got %d", Size{policy.features - 1}, row);
}

std::unique_ptr<Policy, void (*)(Policy*)> load(const char* path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) fail("cannot open %s", path);
  Header header{};
  file.read(reinterpret_cast<char*>(&header), sizeof header);
  if (std::memcmp(header.magic.data(), "softpgEX", 8) != 0)
    fail("%s is not a policy that softpg exported", path);
  if (header.format > format)
    fail("%s is in format %td, from a newer softpg", path, Size{header.format});
  const Policy& sizes = header.policy;
  if (!file || header.format != format || !has_sound_sizes(sizes)) fail("%s is damaged", path);
  const std::int64_t coder = (4 + sizes.grids) * sizes.dimensions;
  const auto count =
      static_cast<std::uintmax_t>(coder + sizes.features * softpg_width(sizes.actions));
  if (std::filesystem::file_size(path) != sizeof header + 8 * count + 8)
    fail("%s is damaged: its size is wrong", path);
  auto policy = std::make_unique<Owned>(Owned{sizes, std::vector<double>(count)});
  std::uint64_t expected = 0;
  file.read(reinterpret_cast<char*>(policy->numbers.data()),
            static_cast<std::streamsize>(8 * count));
  file.read(reinterpret_cast<char*>(&expected), sizeof expected);
  policy->coder = policy->numbers.data();
  policy->weights = policy->numbers.data() + coder;
  const std::uint32_t crc =
      crc32(std::as_bytes(std::span(policy->numbers)), crc32(std::as_bytes(std::span(&header, 1))));
  if (crc != expected || !has_sound_coder(*policy))
    fail("%s is damaged: its contents are wrong", path);
  return {policy.release(), softpg_free};
}

Active encode(const Policy& policy, const double* observation, std::int32_t* rows, double* values) {
  if (policy.coder == nullptr) fail("this policy has no coder: give its state's number as the row");
  const FeatureMap coder(policy);
  check_observation(policy, coder, observation);
  rows[policy.active - 1] = static_cast<std::int32_t>(policy.features - 1);  // The bias, if any.
  if (policy.grids == 0) {
    encode_linear(policy, coder, observation, rows, values);
    return {rows, values};
  }
  run(Locate{{1, nullptr, nullptr, 1},
             {observation, 1, policy.dimensions},
             coder.low,
             coder.scale,
             coder.top,
             coder.cells,
             {coder.offsets, policy.dimensions, policy.grids},
             {rows, 1, policy.grids}});
  for (Size k = 0; values != nullptr && k < policy.active; ++k) values[k] = 1;
  return {rows, nullptr};
}

}  // namespace softpg

void softpg_free(softpg_policy* policy) { delete static_cast<softpg::Owned*>(policy); }
