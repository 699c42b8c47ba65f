#include "row_format.h"

#include <algorithm>

#include "matrix.h"

namespace adawidth {

void RowFormat::pack(const float* values, char* head_out, char* body_out) const {
  kernels().narrow(values, head, head_out);
  kernels().narrow(values + head, width - head, body_out);
  float rounded[kMaxWidth];
  RowFormat{residuals, std::min(head, residuals), 0}.unpack(head_out, body_out, rounded);
  char* out = body_out + residual_offset();
  const size_t count = residuals;
  for (size_t j = 0; j < count; ++j) {
    const int32_t gap = int32_t(bit_cast<uint32_t>(values[j]) - bit_cast<uint32_t>(rounded[j]));
    const int32_t steps = (gap + (1 << (kResidualShift - 1))) >> kResidualShift;
    out[j] = char(rounded[j] == 0 ? 0 : std::max(-127, std::min(127, steps)));
  }
}

void RowFormat::unpack(const char* head_in, const char* body_in, float* values) const {
  kernels().widen(head_in, head, values);
  kernels().widen(body_in, width - head, values + head);
  const char* in = body_in + residual_offset();
  const size_t count = residuals;
  for (size_t j = 0; j < count; ++j) {
    const uint32_t residual = uint32_t(int32_t{int8_t(in[j])});
    values[j] = bit_cast<float>(bit_cast<uint32_t>(values[j]) + (residual << kResidualShift));
  }
}

}  // namespace adawidth
