// Binds plans, and the router's parts that fitting shares with serving.
#include <pybind11/stl.h>

#include <algorithm>
#include <limits>

#include "arrays.h"
#include "program.h"

namespace adawidth::binding {
namespace {

Forest make_forest(const Dense<uint8_t>& features, const Dense<float>& thresholds,
                   const Dense<float>& leaves) {
  if (leaves.ndim() != 3) throw py::value_error("leaves must be outputs x trees x 2**depth");
  Forest forest{size_t(leaves.shape(0)), size_t(leaves.shape(1)), 0,
                copy_of(features),       copy_of(thresholds),     copy_of(leaves)};
  while (py::ssize_t{1} << forest.depth < leaves.shape(2)) ++forest.depth;
  forest.check();
  return forest;
}

// Calls fill(input row, output row) for each row.
template <class Fill>
Dense<float> map_rows(const Dense<float>& input, size_t columns, size_t out_columns, Fill fill) {
  if (input.ndim() != 2 || size_t(input.shape(1)) != columns)
    throw py::value_error("expected " + std::to_string(columns) + " columns");
  Dense<float> output({size_t(input.shape(0)), out_columns});
  for (py::ssize_t i = 0; i < input.shape(0); ++i)
    fill(input.data() + i * columns, output.mutable_data() + i * out_columns);
  return output;
}

Dense<float> features_of(const Dense<float>& best) {
  return map_rows(best, kRouterDepth, kFeatures, [](const float* scores, float* features) {
    const float padding = -std::numeric_limits<float>::infinity();
    router_features(scores, std::find(scores, scores + kRouterDepth, padding) - scores, features);
  });
}

Dense<float> predict(const Forest& forest, const Dense<float>& features) {
  return map_rows(features, kFeatures, forest.outputs, [&](const float* row, float* gains) {
    for (size_t output = 0; output < forest.outputs; ++output)
      gains[output] = forest.predict(output, row);
  });
}

// The place of `name` among `names`, as an enum of the same order.
template <class Enum>
Enum named(const std::string& name, std::initializer_list<const char*> names) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) throw py::value_error("the plan has a stage of an unknown kind");
  return Enum(found - names.begin());
}

using StageParts = std::tuple<std::string, size_t, std::string, float>;

Program make_program(const std::vector<StageParts>& stages, const std::optional<Router>& router,
                     size_t fewest, size_t most, const Program* otherwise, size_t newest) {
  Program program{{}, router, fewest, most, nullptr, newest};
  for (const auto& [source, stop, rule, factor] : stages) {
    program.stages.push_back({named<Source>(source, {"sketch", "prefix", "whole"}), stop,
                              named<Rule>(rule, {"bound", "interval", "margin", "route", "select"}),
                              factor});
  }
  if (otherwise) program.otherwise = std::make_shared<Program>(*otherwise);
  return program;
}

Router make_router(const std::vector<size_t>& widths, const Forest& forest, float price) {
  const Router router{widths, forest, price};
  router.check();
  return router;
}

}  // namespace

void bind_plans(py::module_& module) {
  module.attr("ROUTER_DEPTH") = kRouterDepth;
  module.attr("ENTROPY_DEPTH") = kEntropyDepth;
  module.attr("ENTROPY_SHARPNESS") = kEntropySharpness;
  module.attr("FEATURE_WEIGHTS") =
      Dense<float>({kFeatures - 1, kRouterDepth}, feature_weights()[0]);
  module.def("router_features", features_of);
  py::class_<Forest>(module, "Forest").def(py::init(&make_forest)).def("predict", predict);
  py::class_<Router>(module, "Router").def(py::init(&make_router));
  py::class_<Program>(module, "Program").def(py::init(&make_program));
}

}  // namespace adawidth::binding
