// A Corpus together with the Python objects that own its memory.
#pragma once

#include <pybind11/stl.h>

#include "arrays.h"
#include "corpus.h"

namespace adawidth::binding {

// A descriptor and the path that errors give. The third item keeps the descriptor open.
using OpenFile = std::tuple<int, std::string, py::object>;

// A column's saved rows, those added since, and the file to read the saved ones from, if any.
using ColumnParts = std::tuple<py::array, py::array, std::optional<OpenFile>>;

Metric metric_named(const std::string& name);

class Documents {
 public:
  Documents(const py::array& docs, const std::string& metric, bool mapped);

  // `columns` are the heads, the bodies, the norms and the sketch's planes.
  Documents(const py::object& rotation, const std::string& metric, const RowFormat& format,
            const py::object& sketch, const std::vector<ColumnParts>& columns,
            const std::optional<py::array>& removed);

  Documents(const Documents&) = delete;
  const Corpus& corpus() const { return corpus_; }

 private:
  void check_size() const;
  const char* hold(const py::array& array, size_t size, const char* name);
  Column column(const ColumnParts& parts, size_t stride, const char* name);

  Matrix matrix_;
  Corpus corpus_;
  std::vector<py::object> owners_;
};

}  // namespace adawidth::binding
