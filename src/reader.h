// Finds scattered rows, in memory or on disk, and takes them through the kernels.
#pragma once

#include "corpus.h"
#include "trace.h"

namespace adawidth {

struct Rows {
  const uint32_t* numbers;
  size_t count;
};

class Reader {
 public:
  void start(const Corpus& corpus, Trace* trace) {
    corpus_ = &corpus;
    trace_ = trace;
  }

  void add_plane(Rows rows, size_t plane, const QueryPlane& query, Partials out);

  // Adds the terms of coordinates [start, stop), with the residuals if `refined`.
  void add_rows(Rows rows, const float* query, size_t start, size_t stop, Terms terms, bool refined,
                Partials out);

  void read_norms(Rows rows, float* out);

  // Start the same reads, without waiting for them.
  void expect_plane(Rows rows, size_t plane) const;
  void expect_rows(Rows rows, size_t start, size_t stop, bool refined) const;

 private:
  // Where some rows of one column are, as the kernels take them.
  struct Located {
    Aligned<const char*> addresses;
    Aligned<char> copies;  // of rows on disk
    std::vector<uint32_t> on_disk;
  };

  const char* const* locate(Rows rows, const Column& column, Located& located) const;
  void add_converted(Rows rows, const float* query, size_t start, size_t stop, Terms terms,
                     Partials out);
  void record(Rows rows, const Column& column, size_t offset, size_t bytes, size_t width) const;

  const Corpus* corpus_ = nullptr;
  Trace* trace_ = nullptr;
  Located first_, second_;
  Aligned<float> converted_;
};

}  // namespace adawidth
