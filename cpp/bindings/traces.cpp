// The kernels of eligibility traces on tables and tiles.
#include "softpg/traces.hpp"

#include "buffers.hpp"
#include "register.hpp"

namespace softpg::python {
namespace {

Traces traces(const Buffers& in, const Batch& batch) {
  const Size num_features = in.length("weights", 1);
  const Size width = in.length("weights", 2);
  const Size kinds = in.length("sums", 1);
  const auto actions = in.value<Size>("actions");
  if (width % 4 != 0 || actions < 1 || actions >= width || kinds < 1 || kinds > 2)
    refuse("the traces do not fit the weights");
  LinearMap map{in.block<double>("weights", {batch.learners, num_features, width}),
                num_features,
                width,
                {},
                {},
                in.value<double>("scale")};
  const bool is_dense = in.value<bool>("is_dense");
  if (in.has("rows")) map.rows = in.rows<const std::int32_t>("rows");
  if (in.has("rows") && is_dense) map.values = in.rows<const double>("values", map.rows.count);
  return {map,
          kinds,
          actions,
          is_dense,
          in.block<double>("traces", {batch.learners, num_features, kinds, width}),
          in.block<double>("sums", {batch.learners, kinds, width}),
          in.block<double>("products", {batch.learners}),
          in.block<std::int32_t>("in_use", {batch.learners, 1 + num_features})};
}

GatherTraced gather_traced(const Buffers& in, const Batch& batch) {
  const Traces found = traces(in, batch);
  if (found.map.rows.count < 1) refuse("rows must name at least one feature");
  return {batch, found, in.rows<double>("outputs", found.actions + 1)};
}

StepTraces step_traces(const Buffers& in, const Batch& batch) {
  const Traces found = traces(in, batch);
  const bool two = found.kinds == 2;
  return {batch,
          found,
          in.rows<const double>("directions", found.actions),
          in.row<const double>("value_directions"),
          in.block<const double>("logit_rates", {batch.learners}),
          in.block<const double>("value_rates", {batch.learners}),
          {in.rows<const double>("scores", found.actions),
           two ? in.rows<const double>("second_scores", found.actions) : Rows<const double>{}},
          {in.row<const double>("advantages"),
           two ? in.row<const double>("second_advantages") : nullptr},
          in.row<const double>("decays"),
          in.block<bool>("diverged", {batch.learners})};
}

SettleTraces settle_traces(const Buffers& in, const Batch& batch) {
  return {batch, traces(in, batch), in.value<double>("factor")};
}

}  // namespace

void register_traces(py::module_& module) {
  define_kernel(module, "gather_traced", gather_traced);
  define_kernel(module, "step_traces", step_traces);
  define_kernel(module, "settle_traces", settle_traces);
}

}  // namespace softpg::python
