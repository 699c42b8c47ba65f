#include "reader.h"

#include <algorithm>

#include "parallel.h"

namespace adawidth {
namespace {

// Calls use(rows, partials) for pieces of a long list, which bound the memory for copies and the
// time until an interrupt is seen.
template <class Use>
void each_piece(Rows rows, Partials out, size_t row_bytes, bool from_disk, Use use) {
  constexpr size_t kPiece = 512;
  const double nanoseconds_each = from_disk ? 1e4 : 5 + row_bytes / 16.0;
  for (size_t first = 0; first < rows.count; first += kPiece) {
    const size_t count = std::min(kPiece, rows.count - first);
    use(Rows{rows.numbers + first, count},
        Partials{out.sums + first, out.errors + first, out.tails + first,
                 out.squares ? out.squares + first : nullptr});
    report_work(count * nanoseconds_each);
  }
}

void expect(Rows rows, const Column& column, size_t offset, size_t bytes) {
  if (column.file) return column.file->expect(rows.numbers, rows.count);
  // A row's two ends bring in its pages' translations, which are the longest wait.
  constexpr size_t kMostRows = 96;
  for (size_t i = 0; i < rows.count && i < kMostRows; ++i) {
    const char* from = column.at(rows.numbers[i]) + offset;
    __builtin_prefetch(from);
    __builtin_prefetch(from + bytes - 1);
  }
}

}  // namespace

const char* const* Reader::locate(Rows rows, const Column& column, Located& located) const {
  make_room(located.addresses, rows.count + kSpare);
  const char** addresses = located.addresses.data();
  const char* const saved = column.saved;
  const ptrdiff_t stride = column.stride;
  if (column.file) {
    make_room(located.copies, rows.count * stride);
    located.on_disk.clear();
    for (size_t i = 0; i < rows.count; ++i) {
      const bool on_disk = rows.numbers[i] < column.saved_rows;
      addresses[i] =
          on_disk ? &located.copies[located.on_disk.size() * stride] : column.at(rows.numbers[i]);
      if (on_disk) located.on_disk.push_back(rows.numbers[i]);
    }
    column.file->read(located.on_disk.data(), located.on_disk.size(), located.copies.data());
  } else if (column.added) {
    for (size_t i = 0; i < rows.count; ++i) addresses[i] = column.at(rows.numbers[i]);
  } else {
    for (size_t i = 0; i < rows.count; ++i) addresses[i] = saved + rows.numbers[i] * stride;
  }
  std::fill_n(addresses + rows.count, kSpare / 2, addresses[rows.count - 1]);
  return addresses;
}

void Reader::record(Rows rows, const Column& column, size_t offset, size_t bytes,
                    size_t width) const {
  for (size_t i = 0; trace_ && bytes && i < rows.count; ++i) {
    const uint32_t row = rows.numbers[i];
    trace_->read(column.at(row) + offset, bytes);
    trace_->reached(row, width);
    if (column.file && row < column.saved_rows)
      trace_->read_from_disk(column.at(row), column.stride);
  }
}

void Reader::add_plane(Rows rows, size_t plane, const QueryPlane& query, Partials out) {
  const Column& column = corpus_->planes[plane];
  const PlaneShape& shape = corpus_->sketch->shape(plane);
  each_piece(rows, out, shape.bytes, bool(column.file), [&](Rows piece, Partials partials) {
    kernels().add_plane(shape, query, locate(piece, column, first_), piece.count, partials);
  });
  record(rows, column, 0, shape.bytes, corpus_->sketch->reach(plane));
}

void Reader::add_rows(Rows rows, const float* query, size_t start, size_t stop, Terms terms,
                      bool refined, Partials out) {
  const Corpus& corpus = *corpus_;
  if (start == stop) return;
  if (corpus.plain && !corpus.plain->dense())
    return add_converted(rows, query, start, stop, terms, out);
  const RowFormat& format = corpus.format;
  const size_t value_bytes = corpus.plain ? corpus.plain->item_size : 2;
  const size_t refined_stop = refined ? std::min(format.residuals, stop) : 0;
  const bool in_head = start<format.head, in_body = stop> format.head || start < refined_stop;
  const bool from_disk = corpus.bodies.file || corpus.mapped;
  each_piece(rows, out, (stop - start) * value_bytes, from_disk, [&](Rows piece, Partials sums) {
    if (in_head && in_body) expect(piece, corpus.heads, 0, format.head_bytes());
    const char* const* bodies = in_body ? locate(piece, corpus.bodies, first_) : nullptr;
    const char* const* heads = in_head ? locate(piece, corpus.heads, second_) : nullptr;
    if (corpus.mapped)
      fetch_if_cold(bodies, piece.count, start * value_bytes, (stop - start) * value_bytes);
    // Runs end where the head or the residuals do. The last comes first, as it is the longest.
    for (size_t end = stop, begin; end > start; end = begin) {
      begin = std::max(
          {start, end > format.head ? format.head : 0, end > refined_stop ? refined_stop : 0});
      const bool from_head = begin < format.head, with_residuals = begin < refined_stop;
      const RowBand band{from_head ? heads : bodies,
                         piece.count,
                         (from_head ? begin : begin - format.head) * value_bytes,
                         end - begin,
                         bodies,
                         format.residual_offset() + begin};
      const Values values = value_bytes == 4 ? Values::kFloats
                            : with_residuals ? Values::kRefinedHalves
                                             : Values::kHalves;
      kernels().add_rows[size_t(values)][size_t(terms)](query + begin, band, sums.sums,
                                                        sums.squares);
      record(piece, from_head ? corpus.heads : corpus.bodies, band.offset,
             band.length * value_bytes, stop);
      if (with_residuals) record(piece, corpus.bodies, band.residual_offset, band.length, stop);
    }
  });
}

// Rows that the kernels cannot read in place go through fp32 copies, four at a time.
void Reader::add_converted(Rows rows, const float* query, size_t start, size_t stop, Terms terms,
                           Partials out) {
  const Matrix& docs = *corpus_->plain;
  make_room(converted_, 4 * stop);
  const char* copies[kSpare];
  for (size_t r = 0; r < kSpare; ++r)
    copies[r] = reinterpret_cast<char*>(&converted_[r % 4 * stop]);
  const RowKernel add = kernels().add_rows[size_t(Values::kFloats)][size_t(terms)];
  each_piece(rows, out, 16 * stop, false, [&](Rows piece, Partials sums) {
    if (corpus_->mapped && docs.column_stride == ptrdiff_t(docs.item_size))
      fetch_if_cold(locate(piece, corpus_->bodies, first_), piece.count, 0, stop * docs.item_size);
    for (size_t i = 0; i < piece.count; i += 4) {
      const size_t count = std::min<size_t>(4, piece.count - i);
      for (size_t r = 0; r < count; ++r)
        docs.read(piece.numbers[i + r], stop, &converted_[r * stop]);
      add(query + start, {copies, count, start * sizeof(float), stop - start}, sums.sums + i,
          sums.squares ? sums.squares + i : nullptr);
    }
  });
  for (size_t i = 0; trace_ && i < rows.count; ++i) {
    for (size_t j = start; j < stop; ++j)
      trace_->read(docs.row(rows.numbers[i]) + ptrdiff_t(j) * docs.column_stride, docs.item_size);
    trace_->reached(rows.numbers[i], stop);
  }
}

void Reader::read_norms(Rows rows, float* out) {
  for (size_t i = 0; i < rows.count; ++i) out[i] = load<float>(corpus_->norms.at(rows.numbers[i]));
  record(rows, corpus_->norms, 0, sizeof(float), 0);
}

void Reader::expect_plane(Rows rows, size_t plane) const {
  expect(rows, corpus_->planes[plane], 0, corpus_->sketch->shape(plane).bytes);
}

void Reader::expect_rows(Rows rows, size_t start, size_t stop, bool refined) const {
  const RowFormat& format = corpus_->format;
  if (corpus_->plain) return;
  if (start < format.head) expect(rows, corpus_->heads, 0, format.head_bytes());
  if (refined) {
    expect(rows, corpus_->bodies, 0, format.body_bytes());
  } else if (stop > format.head) {
    start = std::max(start, format.head);
    expect(rows, corpus_->bodies, 2 * (start - format.head), 2 * (stop - start));
  }
}

}  // namespace adawidth
