#pragma once

#include <cfenv>
#include <cstdint>

namespace sternway::cpu {

#if defined(__x86_64__) || defined(__aarch64__)

/// While it lives, this thread rounds to nearest, traps nothing, and keeps or flushes subnormals as asked.
class FloatModeScope {
 public:
  // Writing the register drains the pipeline, and the mode is nearly always right already.
  explicit FloatModeScope(bool flush_subnormals) : saved_(read()) {
    const Register wanted = kStandard | (flush_subnormals ? kFlush : 0);
    changed_ = (saved_ & ~kStatusFlags) != wanted;
    if (changed_) write(wanted);
  }
  ~FloatModeScope() {
    if (changed_) write(saved_);
  }
  FloatModeScope(const FloatModeScope&) = delete;
  FloatModeScope& operator=(const FloatModeScope&) = delete;

 private:
#if defined(__x86_64__)
  using Register = std::uint32_t;  // MXCSR
  static constexpr Register kStandard = 0x1f80;
  static constexpr Register kFlush = 0x8040;
  static constexpr Register kStatusFlags = 0x3f;
  static Register read() { return __builtin_ia32_stmxcsr(); }
  static void write(Register value) { __builtin_ia32_ldmxcsr(value); }
#else
  using Register = std::uint64_t;  // FPCR
  static constexpr Register kStandard = 0;
  static constexpr Register kFlush = 1U << 24;
  static constexpr Register kStatusFlags = 0;
  static Register read() {
    Register value = 0;
    asm volatile("mrs %0, fpcr" : "=r"(value));
    return value;
  }
  static void write(Register value) { asm volatile("msr fpcr, %0" : : "r"(value) : "memory"); }
#endif

  Register saved_;
  bool changed_;
};

#else

/// The standard library has no way to flush subnormals, so here they are always kept.
class FloatModeScope {
 public:
  explicit FloatModeScope(bool /*flush_subnormals*/) {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~FloatModeScope() { std::fesetenv(&saved_); }
  FloatModeScope(const FloatModeScope&) = delete;
  FloatModeScope& operator=(const FloatModeScope&) = delete;

 private:
  std::fenv_t saved_{};
};

#endif

}  // namespace sternway::cpu
