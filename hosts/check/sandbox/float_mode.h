// A thread's floating-point mode: its rounding, traps, x87 precision and flushing of subnormals.
#pragma once

#include <cfenv>
#include <format>
#include <optional>
#include <string>

#include "hosts/check/report/fault.h"

namespace opdock::checker {

// The mode that the thread had when this was made.
class FloatMode {
 public:
  FloatMode() { fegetmode(&mode_); }

  // Gives this mode to the calling thread, whose flags stay as they are.
  void apply() const { fesetmode(&mode_); }

  // Applies this mode again. Gives a fault if the calling thread had another.
  std::optional<Fault> restore(const char* whose) const {
    const FloatMode now;
    apply();
    if (now.registers() == registers()) return std::nullopt;
    return Fault{FaultKind::changed_float_mode,
                 std::format("it leaves {} in another floating-point mode", whose), describe(),
                 now.describe()};
  }

 private:
  // The six lowest bits of MXCSR are flags, which any arithmetic may raise.
  std::pair<unsigned, unsigned> registers() const {
    return {mode_.__mxcsr & ~0x3fU, mode_.__control_word};
  }

  std::string describe() const {
    const auto [sse, x87] = registers();
    return std::format("MXCSR {:#06x}, x87 control word {:#06x}", sse, x87);
  }

  femode_t mode_{};
};

}  // namespace opdock::checker
