#include "disk.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace adawidth {
namespace {

thread_local bool last_read_waited = false;

// Calls use(i, offset, bytes) for each run of consecutive rows from i on, until it returns false.
// Returns where it stopped.
template <class Use>
size_t each_run(const uint32_t* rows, size_t begin, size_t end, size_t stride, Use use) {
  while (begin < end) {
    size_t stop = begin + 1;
    while (stop < end && rows[stop] == rows[stop - 1] + 1) ++stop;
    if (!use(begin, off_t(rows[begin] * stride), (stop - begin) * stride)) break;
    begin = stop;
  }
  return begin;
}

bool start_reading([[maybe_unused]] int descriptor, off_t offset, size_t bytes) {
#if defined(__linux__)
  posix_fadvise(descriptor, offset, bytes, POSIX_FADV_WILLNEED);
#elif defined(__APPLE__)
  radvisory advice{offset, int(bytes)};
  fcntl(descriptor, F_RDADVISE, &advice);
#endif
  return true;  // only a hint, so a failure changes nothing
}

// False if the bytes are not all cached, or if the system cannot tell without waiting.
bool read_cached([[maybe_unused]] int descriptor, [[maybe_unused]] off_t offset,
                 [[maybe_unused]] size_t bytes, [[maybe_unused]] char* out) {
#if defined(RWF_NOWAIT)
  const iovec target{out, bytes};
  return preadv2(descriptor, &target, 1, offset, RWF_NOWAIT) == ssize_t(bytes);
#else
  return false;
#endif
}

// Grows whenever this thread has had to read from a disk.
long disk_reads() {
  rusage usage{};
#if defined(RUSAGE_THREAD)
  getrusage(RUSAGE_THREAD, &usage);
#else
  getrusage(RUSAGE_SELF, &usage);
#endif
  return usage.ru_inblock + usage.ru_majflt;
}

char* page_of(const char* address) {
  static const uintptr_t page_size = sysconf(_SC_PAGESIZE);
  return reinterpret_cast<char*>(reinterpret_cast<uintptr_t>(address) / page_size * page_size);
}

bool is_cached(const char* address) {
#if defined(__APPLE__)
  char state = 1;
#else
  unsigned char state = 1;
#endif
  mincore(page_of(address), 1, &state);
  return state & 1;
}

}  // namespace

void RowFile::expect(const uint32_t* rows, size_t count) const {
  if (!last_read_waited) return;
  each_run(rows, 0, count, stride, [&](size_t, off_t offset, size_t bytes) {
    return start_reading(descriptor, offset, bytes);
  });
}

void RowFile::read(const uint32_t* rows, size_t count, char* out) const {
  const size_t cached = each_run(rows, 0, count, stride, [&](size_t i, off_t offset, size_t bytes) {
    return read_cached(descriptor, offset, bytes, out + i * stride);
  });
  // Reads that `expect` started may have arrived by now, so one success does not end a cold spell.
  thread_local size_t rows_since_waiting = 0;
  rows_since_waiting = cached < count ? 0 : rows_since_waiting + count;
  last_read_waited = cached < count || (last_read_waited && rows_since_waiting < 1024);
  expect(rows + cached, count - cached);
  each_run(rows, cached, count, stride, [&](size_t i, off_t offset, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
      const ssize_t got = pread(descriptor, out + i * stride + done, bytes - done, offset + done);
      if (got == 0) throw FileError(EIO, "the file was cut short; restore it from a copy", path);
      if (got < 0 && errno != EINTR) throw FileError(errno, std::strerror(errno), path);
      done += std::max<ssize_t>(got, 0);
    }
    return true;
  });
}

void fetch_if_cold(const char* const* rows, size_t count, size_t offset, size_t bytes) {
  // One page is sampled, which finds a mapping that is mostly cold. One that is only partly so
  // shows in the thread's count of reads, from the next call on.
  constexpr size_t kWaryRows = 4096;
  thread_local long reads_seen = 0;
  thread_local size_t wary_for = 0;
  const long reads = disk_reads();
  if (reads != reads_seen || !is_cached(rows[count / 2] + offset)) wary_for = kWaryRows;
  reads_seen = reads;
  if (wary_for == 0) return;
  wary_for -= std::min(wary_for, count);
  for (size_t i = 0; i < count; ++i) {
    char* page = page_of(rows[i] + offset);
    madvise(page, rows[i] + offset + bytes - page, MADV_WILLNEED);
  }
}

}  // namespace adawidth
