// The kernels of one learning step.
#include "buffers.hpp"
#include "register.hpp"

namespace softpg::python {
namespace {

using std::int32_t;
constexpr Size any = Buffers::any;

LinearMap linear_map(const Buffers& in, const Batch& batch, Size outputs) {
  const Size width = in.length("weights", 2);
  if (width % 4 != 0 || outputs < 1 || outputs > width)
    refuse("weights has the wrong width, {}", width);
  const auto rows = in.rows<const int32_t>("rows");
  if (rows.count < 1) refuse("rows must name at least one feature");
  return {in.block<double>("weights", {batch.learners, any, width}),
          in.length("weights", 1),
          width,
          rows,
          in.has("values") ? in.rows<const double>("values", rows.count) : Rows<const double>{},
          in.value<double>("scale")};
}

Locate locate(const Buffers& in, const Batch& batch) {
  const auto observations = in.rows<const double>("observations");
  const auto rows = in.rows<int32_t>("rows");
  if (observations.count < 1 || observations.count > Locate::most_dimensions) {
    refuse("a table or tiling may have {} dimensions, got {}", Locate::most_dimensions,
           observations.count);
  }
  return {batch,
          observations,
          in.block<const double>("low", {observations.count}),
          in.block<const double>("scale", {observations.count}),
          in.block<const double>("top", {observations.count}),
          in.block<const double>("cells", {observations.count}),
          in.rows<const double>("offsets", rows.count, observations.count),
          rows};
}

Gather gather(const Buffers& in, const Batch& batch) {
  const auto outputs = in.rows<double>("outputs");
  const Size first = in.has("first") ? in.value<int32_t>("first") : 0;
  if (first < 0 || (first > 0 && outputs.count != 1)) refuse("first must pick one output");
  return {batch, linear_map(in, batch, first + outputs.count), outputs, first};
}

Scatter scatter(const Buffers& in, const Batch& batch) {
  const auto directions = in.rows<const double>("directions");
  return {batch,
          linear_map(in, batch, directions.count + 1),
          directions,
          in.optional_row<const double>("value_directions"),
          in.block<const double>("logit_rates", {batch.learners}),
          in.block<const double>("value_rates", {batch.learners}),
          in.block<bool>("diverged", {batch.learners})};
}

Regress regress(const Buffers& in, const Batch& batch) {
  const auto output = in.value<Size>("output");
  return {batch,
          linear_map(in, batch, output + 1),
          output,
          in.row<const double>("targets"),
          in.optional_row<const double>("shares"),
          in.block<const double>("rates", {batch.learners}),
          in.block<bool>("diverged", {batch.learners})};
}

Optimise optimise(const Buffers& in, const Batch& batch) {
  const Size num_features = in.length("weights", 1);
  const Size width = in.length("weights", 2);
  if (width % 4 != 0) refuse("weights has the wrong width, {}", width);
  const auto like_weights = [&](const char* name) {
    return in.block<double>(name, {batch.learners, num_features, width});
  };
  const auto rates = [&](const char* name) {
    return in.has(name) ? in.block<const double>(name, {batch.learners}) : nullptr;
  };
  auto* states = in.block<double>("states", {2, batch.learners, num_features, 3});
  return {batch,
          in.rows<const int32_t>("rows"),
          num_features,
          width,
          in.value<Size>("actions"),
          like_weights("weights"),
          like_weights("gradients"),
          like_weights("means"),
          like_weights("squares"),
          {states, states + batch.learners * num_features * 3},
          {rates("logit_rates"), rates("value_rates")},
          in.block<bool>("diverged", {batch.learners})};
}

Rows<const double> logits_of(const Buffers& in) {
  const auto logits = in.rows<const double>("logits");
  if (logits.count < 1) refuse("logits must have at least one action");
  return logits;
}

Choose choose(const Buffers& in, const Batch& batch) {
  const bool draws = in.has("streams");
  const auto logits = logits_of(in);
  return {batch,
          logits,
          in.has("mask") ? in.rows<const bool>("mask", logits.count) : Rows<const bool>{},
          draws ? in.rows<std::uint64_t>("streams", 2) : Streams{},
          in.rows<double>("probs", logits.count),
          in.row<double>("entropy"),
          in.optional_row<double>("excess"),
          draws ? in.row<int32_t>("actions") : nullptr};
}

Estimate estimate(const Buffers& in, const Batch& batch) {
  const auto logits = logits_of(in);
  return {
      batch,
      logits,
      in.rows<const double>("probs", logits.count),
      in.row<const int32_t>("actions"),
      in.row<const double>("advantages"),
      in.optional_row<const double>("weights"),
      in.block<const int32_t>("estimators", {batch.learners}),
      in.has("entropy_bonus") ? in.block<const double>("entropy_bonus", {batch.learners}) : nullptr,
      in.has("log_barrier") ? in.block<const double>("log_barrier", {batch.learners}) : nullptr,
      in.has("barriers") ? in.block<const double>("barriers", {batch.learners}) : nullptr,
      in.optional_row<const double>("bonus_weights"),
      in.rows<double>("out", logits.count)};
}

TemporalDifference temporal_difference(const Buffers& in, const Batch& batch) {
  return {batch,
          in.row<const double>("rewards"),
          in.row<const double>("discounts"),
          in.row<const bool>("terminated"),
          in.row<const double>("values"),
          in.row<const double>("next_values"),
          in.has("offsets") ? in.block<const double>("offsets", {batch.learners}) : nullptr,
          in.has("offsets") ? in.block<const double>("scales", {batch.learners}) : nullptr,
          in.row<double>("out")};
}

Discount discount(const Buffers& in, const Batch& batch) {
  return {batch, in.row<const double>("discounts"), in.row<const bool>("terminated"),
          in.row<const bool>("truncated"), in.row<double>("weights")};
}

Progress progress(const Buffers& in, const Batch& batch) {
  return {in.row<const double>("rewards"),  in.row<const bool>("terminated"),
          in.row<const bool>("truncated"),  in.block<const bool>("diverged", {batch.learners}),
          in.value<bool>("count_episodes"), in.row<bool>("running"),
          in.row<double>("lengths"),        in.row<double>("longest"),
          in.value<double>("fading"),       in.value<double>("most_steps")};
}

Record record(const Buffers& in, const Batch& batch) {
  const Size bins = in.length("edges");
  if (bins < 1) refuse("edges must have at least one bin");
  return {batch,
          progress(in, batch),
          in.row<const double>("entropies"),
          in.row<const double>("excess"),
          in.row<const int32_t>("places"),
          in.block<const double>("edges", {bins}),
          bins,
          batch.samples,
          in.rows<double>("totals", Record::row_count),
          in.block<double>("return_curves", {batch.samples, bins}),
          in.block<double>("reward_curves", {batch.samples, bins}),
          in.block<double>("entropy_curves", {batch.samples, bins})};
}

Tally tally(const Buffers& in, const Batch& batch) {
  return {batch,
          progress(in, batch),
          in.row<double>("budgets"),
          in.row<double>("returns"),
          in.block<double>("log", {any, 3}),
          in.length("log"),
          in.block<std::int64_t>("logged", {1})};
}

}  // namespace

void register_population(py::module_& module) {
  define_kernel(module, "locate", locate);
  define_kernel(module, "gather", gather);
  define_kernel(module, "scatter", scatter);
  define_kernel(module, "regress", regress);
  define_kernel(module, "optimise", optimise);
  define_kernel(module, "choose", choose);
  define_kernel(module, "estimate", estimate);
  define_kernel(module, "temporal_difference", temporal_difference);
  define_kernel(module, "discount", discount);
  define_kernel(module, "record", record);
  define_kernel(module, "tally", tally);
  module.def("joined", joined);
  module.def("repeated", repeated);
  module.attr("RECORD_ROWS") = Size{Record::row_count};
  module.attr("RECORD_BIN") = Size{Record::bin};
  module.attr("RECORD_SPENT") = Size{Record::spent};
  module.attr("RECORD_EDGE") = Size{Record::edge};
  module.attr("RECORD_LAST_RETURN") = Size{Record::last_return};
  module.attr("RECORD_EMPTY_BINS") = Size{Record::empty_bins};
}

}  // namespace softpg::python
