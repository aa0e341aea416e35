// What has been found out about kernels, in this process or in earlier ones.
#pragma once

#include <opdock/c_api.h>

#include <map>
#include <memory>
#include <string>

#include "hosts/engines/substitution/evidence.h"
#include "hosts/engines/substitution/layout.h"

namespace opdock::substitution {

// About one kernel and one kind of call.
struct Decision {
  enum class Verdict {
    right,  // and not timed
    faster,
    slower,
    differs,
    other_shape,   // or dtype, for which the mapping is to blame and not the kernel
    other_strides  // the engine's results have strides that no AxisOrder gives
  };

  Verdict verdict = Verdict::right;
  std::string kernel;
  std::string difference;
  std::string nested;             // the kernels that this one has called
  std::vector<AxisOrder> orders;  // for each output
  // For each input. A bias of zeros says nothing about how the kernel adds a bias, so the decision
  // holds only while an input that was all zeros or all ones still is.
  std::vector<Fill> fills;
  double seconds_gained = 0;  // in one call
};

// Those for one set of plugins, one processor and one release of the engine. One thread at a time.
class Decisions {
 public:
  // With `uses_cache` it reads the decisions that are stored, and stores new ones.
  Decisions(OpdockRuntime* runtime, const std::string& engine, bool uses_cache);

  // Null if there is none.
  std::shared_ptr<const Decision> find(const std::string& kind) const;
  // The decision that the kernel differs in any kind of call, or null.
  std::shared_ptr<const Decision> find_difference(const std::string& kernel) const;
  void add(const std::string& kind, Decision decision, bool is_stored);

 private:
  void read();
  void remember(const std::string& kind, const Decision& decision);

  std::string path_;  // empty without a cache
  std::map<std::string, std::shared_ptr<const Decision>> by_kind_;
  std::map<std::string, std::shared_ptr<const Decision>> differing_;  // by kernel
};

}  // namespace opdock::substitution
