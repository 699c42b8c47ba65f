#include "dispatch.h"

#include <atomic>
#include <cstdlib>
#include <stdexcept>

#include "kernels.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace adawidth {

extern const Kernels kPortable, kAvx2, kAvx512, kAvx512Vnni, kNeon, kNeonDot;

namespace {

std::vector<const Kernels*> available() {
  std::vector<const Kernels*> tables;
#if defined(__x86_64__)
  unsigned eax, ebx, ecx, edx;
  const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
  const bool avx2 = f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw")) {
    if (__builtin_cpu_supports("avx512vnni")) tables.push_back(&kAvx512Vnni);
    tables.push_back(&kAvx512);
  }
  if (avx2) tables.push_back(&kAvx2);
#elif defined(__aarch64__)
#if defined(__linux__)
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) tables.push_back(&kNeonDot);
#elif defined(__APPLE__)
  tables.push_back(&kNeonDot);  // every Arm Mac has it
#endif
  tables.push_back(&kNeon);
#endif
  tables.push_back(&kPortable);
  return tables;
}

const Kernels* named(const std::string& name) {
  std::string names;
  for (const Kernels* table : available()) {
    if (name == table->name) return table;
    names += (names.empty() ? "" : ", ") + std::string(table->name);
  }
  throw std::invalid_argument("ADAWIDTH_ISA='" + name +
                              "' is not available on this CPU; unset it or use one of: " + names);
}

std::atomic<const Kernels*> active{nullptr};

}  // namespace

std::vector<std::string> available_isas() {
  std::vector<std::string> names;
  for (const Kernels* table : available()) names.push_back(table->name);
  return names;
}

void use_isa(const std::string& name) { active = named(name); }

const Kernels& kernels() {
  if (!active) {
    const char* forced = std::getenv("ADAWIDTH_ISA");
    active = forced && *forced ? named(forced) : available().front();
  }
  return *active;
}

}  // namespace adawidth
