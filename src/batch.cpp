#include "batch.h"

#include <stdexcept>

namespace adawidth {

void Batch::check(const Corpus& corpus) const {
  const size_t dim = prepared ? corpus.width() : corpus.query_dim();
  if (queries.columns != dim)
    throw std::invalid_argument("queries have " + std::to_string(queries.columns) +
                                " dimensions but the documents have " + std::to_string(dim) +
                                "; embed both with the same model");
}

void Batch::load(const Corpus& corpus, const Program& program, size_t first, size_t count,
                 Query* const* out, Fetches fetches) const {
  const bool cosine = corpus.metric == Metric::kCosine;
  for (size_t q = 0; q < count; ++q) out[q]->load(corpus, queries, first + q, prepared, cosine);
  Query::rotate(out, count, program.least_width(), fetches);
  for (size_t q = 0; cosine && program.scores_whole_rows() && q < count; ++q) out[q]->normalise();
}

void Ranking::write(size_t query, const TopK& best) const {
  for (size_t rank = 0; rank < k; ++rank) {
    const bool found = rank < best.size();
    scores[query * k + rank] = found ? score_of(best.hits()[rank]) : kNoScore;
    rows[query * k + rank] = found ? int64_t{row_of(best.hits()[rank])} : -1;
  }
}

}  // namespace adawidth
