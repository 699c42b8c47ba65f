// Reads scattered rows that may not be in memory: only their pages, and all of them at once.
#pragma once

#include <stdexcept>
#include <string>

#include "bits.h"

namespace adawidth {

constexpr size_t kPage = 4096;

// Becomes Python's OSError.
struct FileError : std::runtime_error {
  FileError(int code, const std::string& fault, const std::string& path)
      : std::runtime_error(fault), code(code), path(path) {}
  int code;
  std::string path;
};

// An open file of rows of `stride` bytes. It does not own its descriptor.
struct RowFile {
  int descriptor;
  std::string path;
  size_t stride;

  // Starts the reads of these rows, unless this thread's last reads found their rows cached.
  void expect(const uint32_t* rows, size_t count) const;

  // Copies the rows, side by side, to `out`. Throws FileError.
  void read(const uint32_t* rows, size_t count, char* out) const;
};

// For rows in a mapping that the caller made, where each missing page would be read alone, with
// megabytes around it. While the mapping seems to be cold, this asks for all the pages first.
void fetch_if_cold(const char* const* rows, size_t count, size_t offset, size_t bytes);

}  // namespace adawidth
