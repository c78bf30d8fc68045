// Policies that own their memory: those that Python has exported, and new tables.
#include <array>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <span>
#include <vector>

#include "extras.hpp"
#include "support.hpp"

namespace softpg {
namespace {

constexpr std::int64_t newest_format = 2;
constexpr std::int64_t most_features = 2'147'483'647;
constexpr std::int64_t most_actions = 1 << 24;

/// Networks run faster on weights that start on a cache line.
struct alignas(64) CacheLine {
  std::array<float, 16> floats;
};

struct Owned : Policy {
  Extras more{};
  std::vector<Size> hidden;
  std::vector<double> coder_lines, moment_constants, moments, scales, linear_weights, shares;
  std::vector<CacheLine> parameters, means, squares, room;

  /// Points the policy at the arrays, of which those that it lacks are empty.
  void link() {
    const auto numbers = [](auto& array) { return array.empty() ? nullptr : array.data(); };
    const auto floats = [&](auto& lines) { return reinterpret_cast<float*>(numbers(lines)); };
    room.resize(2 * parameters.size());
    weights = numbers(linear_weights);
    coder = coder_lines.data();
    more = {.parts = more.parts,
            .learners = 1,
            .scales = numbers(scales),
            .scale_stride = 1,
            .moment_constants = numbers(moment_constants),
            .moments = numbers(moments),
            .moment_stride = 1,
            .owed_observations = 0,
            .hidden = hidden.data(),
            .parameters = floats(parameters),
            .means = floats(means),
            .squares = floats(squares),
            .shares = numbers(shares),
            .versions = nullptr,
            .room = room.data(),
            .room_bytes = static_cast<Size>(std::span(room).size_bytes())};
    const Parts& parts = more.parts;
    if (parts.scale_rows || parts.has_moments || parts.is_differential || parts.is_network) {
      extended = SOFTPG_EXTENDED;
      extras = &more;
    }
  }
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

/// Reads a file's parts in turn, and never makes room for more than the file has left.
class Reader {
 public:
  explicit Reader(const char* path) : path_(path), file_(path, std::ios::binary) {
    std::error_code error;
    left_ = std::filesystem::file_size(path, error);
    if (!file_ || error) fail("cannot open %s", path);
  }

  void require(bool is_sound, const char* what) const {
    if (!is_sound) fail("%s is damaged: its %s", path_, what);
  }

  std::int64_t format() {
    std::array<char, 8> magic{};
    if (left_ >= magic.size()) read(&magic, magic.size());
    if (std::memcmp(magic.data(), "softpgEX", magic.size()) != 0)
      fail("%s is not a policy that softpg exported", path_);
    std::int64_t number = 0;
    read(&number, sizeof number);
    if (number > newest_format)
      fail("%s is in format %td, from a newer softpg", path_, Size{number});
    require(number >= 1, "header is wrong");
    return number;
  }

  void read(void* to, std::size_t bytes) {
    require(
        bytes <= left_ && file_.read(static_cast<char*>(to), static_cast<std::streamsize>(bytes)),
        "size is wrong");
    left_ -= bytes;
    crc_ = crc32({static_cast<const std::byte*>(to), bytes}, crc_);
  }

  template <class T>
  void read(std::vector<T>& to, Size count) {
    require(static_cast<std::uintmax_t>(count) <= left_ / sizeof(T), "size is wrong");
    to.resize(count);
    read(to.data(), sizeof(T) * to.size());
  }

  /// A file ends with the CRC-32 of all before it, in eight bytes.
  void finish() {
    const std::uint32_t found = crc_;
    std::uint64_t expected = 0;
    read(&expected, sizeof expected);
    require(left_ == 0, "size is wrong");
    require(found == expected, "contents are wrong");
  }

 private:
  const char* path_;
  std::ifstream file_;
  std::uintmax_t left_ = 0;
  std::uint32_t crc_ = 0;
};

bool within(std::int64_t x, std::int64_t low, std::int64_t high) { return low <= x && x <= high; }

bool has_sound_sizes(const Policy& policy) {
  if (!(within(policy.features, 1, most_features) && within(policy.actions, 1, most_actions) &&
        within(policy.grids, 0, 4096) &&
        within(policy.dimensions, 1, policy.grids ? Locate::most_dimensions : most_features))) {
    return false;
  }
  const std::int64_t coded = policy.grids ? policy.grids : policy.dimensions;
  return within(policy.active, policy.grids ? coded : coded + 1, coded + 1);
}

bool are_sound(const Parts& parts, const Policy& policy) {
  const std::int64_t network = parts.is_network;
  return (parts.scale_rows == 0 || parts.scale_rows == Scales::row_count) &&
         within(parts.has_moments, 0, 1) && within(parts.is_differential, 0, 1) &&
         within(network, 0, policy.grids == 0 && policy.active <= policy.features) &&
         within(parts.hidden_layers, 0, network * Network::most_layers) &&
         within(parts.activation, 0, network) && within(parts.has_adam, 0, network);
}

/// Whether every row that the coder can give is one of the policy's.
bool has_sound_coder(const Policy& policy) {
  const Coder coder(policy);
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

void read_network(Reader& file, Owned& policy) {
  const Parts& parts = policy.more.parts;
  file.read(policy.hidden, parts.hidden_layers);
  for (const Size units : policy.hidden)
    file.require(within(units, 1, 1 << 27), "layers are wrong");
  const Size length = architecture_of(policy, parts, policy.hidden.data()).networks[1].end;
  const Size lines = length / static_cast<Size>(sizeof(CacheLine) / sizeof(float));
  file.read(policy.parameters, lines);
  if (parts.has_adam == 0) return;
  file.read(policy.means, lines);
  file.read(policy.squares, lines);
  file.read(policy.shares, 4);
}

void check_number(const char* name, double x, double most) {
  if (!(x >= 0 && x <= most && std::isfinite(x)))
    fail("%s must be finite and from 0 to %g, got %g", name, most, x);
}

}  // namespace

void refuse_feature(const Policy& policy, std::int32_t row) {
  fail("a state or feature must be from 0 to %td, got %d", Size{policy.features - 1}, row);
}

void refuse_missing_values() { fail("values is needed, because the model is linear or a network"); }

OwnedPolicy load(const char* path) {
  Reader file(path);
  const std::int64_t format = file.format();
  auto policy = std::make_unique<Owned>();
  const Parts& parts = policy->more.parts;
  file.read(static_cast<Policy*>(policy.get()), offsetof(Policy, extended));
  if (format > 1) file.read(&policy->more.parts, sizeof parts);
  file.require(has_sound_sizes(*policy) && are_sound(parts, *policy), "header is wrong");
  const Size size = policy->dimensions;
  file.read(policy->coder_lines, (4 + policy->grids) * size);
  if (parts.has_moments != 0) {
    file.read(policy->moment_constants, Moments::constant_count * size);
    file.read(policy->moments, Moments::statistic_count * size + 1);
  }
  file.read(policy->scales, parts.scale_rows);
  parts.is_network != 0
      ? read_network(file, *policy)
      : file.read(policy->linear_weights, policy->features * softpg_width(policy->actions));
  file.finish();
  policy->link();
  file.require(has_sound_coder(*policy), "contents are wrong");
  return {policy.release(), softpg_free};
}

OwnedPolicy new_table(Size states, Size actions, double lr, double critic_lr, double gamma) {
  if (!within(states, 1, most_features))
    fail("states must be from 1 to %td, got %td", Size{most_features}, states);
  if (!within(actions, 1, most_actions))
    fail("actions must be from 1 to %td, got %td", Size{most_actions}, actions);
  check_number("lr", lr, HUGE_VAL);
  check_number("critic_lr", critic_lr, HUGE_VAL);
  check_number("gamma", gamma, 1);
  auto policy = std::make_unique<Owned>();
  static_cast<Policy&>(*policy) = table(nullptr, states, actions, lr, critic_lr);
  policy->estimator = SOFTPG_DEFAULT;
  policy->gamma = gamma;
  policy->dimensions = policy->grids = 1;
  const auto cells = static_cast<double>(states);
  policy->coder_lines = {0, 1, cells - 1, cells, 0};
  policy->linear_weights.resize(states * softpg_width(actions));
  policy->scales.resize(policy->more.parts.scale_rows = Scales::row_count);
  policy->scales[Scales::placing] = Scales::fixed_scale;
  policy->scales[Scales::scale] = policy->scales[Scales::inverse_scale] = 1;
  policy->link();
  return {policy.release(), softpg_free};
}

Active encode(const Policy& policy, const double* observation, std::int32_t* rows, double* values) {
  run(Encode{&policy, observation, rows, values});
  return {rows, policy.grids == 0 ? values : nullptr};
}

}  // namespace softpg

void softpg_free(softpg_policy* policy) { delete static_cast<softpg::Owned*>(policy); }
