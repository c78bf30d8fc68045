// The kernels that an update rule is recorded as.
#include "softpg/operations.hpp"

#include "buffers.hpp"
#include "register.hpp"

namespace softpg::python {
namespace {

Elementwise elementwise(const Buffers& in, const Batch& batch) {
  Elementwise job{
      batch, Operation{in.value<std::int32_t>("operation")}, {}, in.rows<double>("out")};
  const char* names[] = {"a", "b", "c"};
  for (Size i = 0; i < 3; ++i) {
    if (in.has(names[i])) job.operands[i] = in.broadcast(names[i], job.out.count);
  }
  return job;
}

Reduce reduce(const Buffers& in, const Batch& batch) {
  const Operation operation{in.value<std::int32_t>("operation")};
  if (in.length("rows") < 1) refuse("rows must have at least one row");
  return {batch, operation, in.rows<const double>("rows"),
          operation == Operation::where ? in.row<const double>("chosen") : nullptr,
          in.row<double>("out")};
}

Convert convert(const Buffers& in, const Batch& batch) {
  const auto out = in.rows<double>("out");
  if (in.has("flags")) return {batch, in.rows<const bool>("flags", out.count), {}, out, {}};
  if (in.has("whole")) return {batch, {}, {}, out, in.rows<std::int32_t>("whole", out.count)};
  return {batch, {}, in.rows<const std::int32_t>("integers", out.count), out, {}};
}

Unpack unpack(const Buffers& in, const Batch& batch) {
  return {batch, in.row<const double>("numbers"), in.rows<bool>("flags")};
}

Take take(const Buffers& in, const Batch& batch) {
  const bool reals = in.has("reals");
  const Size length = in.length(reals ? "reals" : "integers", 1);
  Take job{batch, in.row<const std::int32_t>("index"), length, {}, {}, {}, {}};
  if (reals) {
    job.out_reals = in.rows<double>("out");
    job.reals = in.rows<const double>("reals", job.out_reals.count, length);
  } else {
    job.out_integers = in.rows<std::int32_t>("out");
    job.integers = in.rows<const std::int32_t>("integers", job.out_integers.count, length);
  }
  return job;
}

Draw draw(const Buffers& in, const Batch& batch) {
  return {batch, in.optional_row<const double>("where"),
          in.block<std::uint64_t>("words", {batch.learners}), in.rows<double>("out")};
}

StateTable state_table(const Buffers& in, const Batch& batch) {
  const Size num_features = in.length("entries", 1);
  const Size size = in.length("entries", 2);
  if (num_features < 1) refuse("entries must have at least one row");
  StateTable table{in.block<double>("entries", {batch.learners, num_features, size}),
                   num_features,
                   size,
                   {},
                   {}};
  if (in.has("rows")) table.rows = in.rows<const std::int32_t>("rows");
  if (in.has("values")) table.values = in.rows<const double>("values", table.rows.count);
  return table;
}

Look look(const Buffers& in, const Batch& batch) {
  const StateTable table = state_table(in, batch);
  return {batch, table, in.rows<double>("out", table.size)};
}

Assign assign(const Buffers& in, const Batch& batch) {
  const StateTable table = state_table(in, batch);
  return {batch,
          table,
          in.rows<const double>("before", table.size),
          in.rows<const double>("after", table.size),
          in.optional_row<const double>("where"),
          in.has("counts") ? in.block<std::int32_t>("counts", {batch.learners, table.num_features})
                           : nullptr,
          in.has("diverged") ? in.block<bool>("diverged", {batch.learners}) : nullptr};
}

Trajectories trajectories(const Buffers& in, const Batch& batch) {
  const Size capacity = in.length("kept_reals", 1);
  return {in.block<double>("kept_reals", {batch.samples, capacity, Buffers::any}),
          in.block<std::int32_t>("kept_integers", {batch.samples, capacity, Buffers::any}),
          in.block<std::int32_t>("lengths", {batch.samples}),
          in.block<std::int64_t>("cursor", {1}),
          capacity,
          in.length("kept_reals", 2),
          in.length("kept_integers", 2)};
}

Append append(const Buffers& in, const Batch& batch) {
  const Trajectories kept = trajectories(in, batch);
  return {batch,
          kept,
          in.row_list<const double>("reals", kept.num_reals, batch.samples),
          in.row_list<const std::int32_t>("integers", kept.num_integers, batch.samples),
          in.block<const std::int64_t>("limit", {1}),
          in.block<bool>("alarm", {1})};
}

Collect collect(const Buffers& in, const Batch& batch) {
  const Trajectories kept = trajectories(in, batch);
  const Size room = in.length("sample_index");
  if (room < kept.capacity) refuse("there must be room for a whole trajectory");
  const bool ended = in.has("terminated");
  return {batch,
          kept,
          ended ? in.row<const bool>("terminated") : nullptr,
          ended ? in.row<const bool>("truncated") : nullptr,
          in.has("quota") ? in.value<Size>("quota") : 0,
          in.value<bool>("empties"),
          room,
          in.block<std::int64_t>("steps", {1}),
          in.block<std::int32_t>("sample_index", {room}),
          batch.learner_index ? in.block<std::int32_t>("learner_index", {room}) : nullptr,
          in.row_list<double>("reals", kept.num_reals, room),
          in.row_list<std::int32_t>("integers", kept.num_integers, room)};
}

Fade fade(const Buffers& in, const Batch& batch) {
  const Fade job{batch, trajectories(in, batch), in.value<Size>("column"),
                 in.value<double>("faded"), in.value<Size>("longest")};
  if (job.column < 0 || job.column >= job.trajectories.num_reals) refuse("column is out of range");
  return job;
}

Segments segments(const Buffers& in, const Batch& batch) {
  const auto kind = Segments::Kind{in.value<std::int32_t>("kind")};
  const bool counts = kind == Segments::is_last || kind == Segments::count;
  const bool tails = in.has("tails");
  return {batch,
          kind,
          in.row<const std::int32_t>("groups"),
          counts ? nullptr : in.row<const double>("terms"),
          kind == Segments::discounted_sum ? in.row<const double>("decays") : nullptr,
          tails ? in.block<const double>("tails", {Buffers::any}) : nullptr,
          tails ? in.length("tails") : 0,
          in.row<double>("out")};
}

Minibatch minibatch(const Buffers& in, const Batch& batch) {
  if (batch.learner_index == nullptr || in.value<Size>("parts") < 1)
    refuse("minibatches need a learner_index, and at least one part");
  return {batch,
          in.value<Size>("parts"),
          in.value<Size>("epochs"),
          in.block<std::uint64_t>("words", {batch.learners}),
          in.block<double>("cursor", {2}),
          in.row<std::int32_t>("order"),
          in.block<std::int64_t>("size", {1}),
          in.row<std::int32_t>("sample_index"),
          in.row<std::int32_t>("learner_index")};
}

}  // namespace

void register_operations(py::module_& module) {
  define_kernel(module, "elementwise", elementwise);
  define_kernel(module, "reduce", reduce);
  define_kernel(module, "convert", convert);
  define_kernel(module, "unpack", unpack);
  define_kernel(module, "take", take);
  define_kernel(module, "draw", draw);
  define_kernel(module, "look", look);
  define_kernel(module, "assign", assign);
  define_kernel(module, "append", append);
  define_kernel(module, "collect", collect);
  define_kernel(module, "fade", fade);
  define_kernel(module, "segments", segments);
  define_kernel(module, "minibatch", minibatch);
  py::dict operations;
#define SOFTPG_NUMBER(name) operations[#name] = static_cast<int>(Operation::name);
  SOFTPG_OPERATIONS(SOFTPG_NUMBER)
  module.attr("OPERATIONS") = operations;
  module.attr("SEGMENT_KINDS") = py::make_tuple("discounted_sum", "following", "first", "is_last",
                                                "count", "sum", "mean", "max");
}

}  // namespace softpg::python
