// Gets an up-to-date report on each file from the cheapest source: memory, the cache or a probe.
#pragma once

#include <chrono>
#include <memory>
#include <span>
#include <string>

#include "loader/cache/cache.h"
#include "loader/cache/report.h"

namespace opdock::loader {

struct ProbeSettings {
  std::string program;
  std::chrono::milliseconds limit = std::chrono::seconds(10);  // for each file
};

// Which rejected files to probe again, even though neither they nor their libraries have changed.
enum class Retry {
  none,
  transient,  // those whose verdict is rejected_for_now or timed_out
  all,
};

struct ReportRequest {
  std::string path;
  Stamp stamp;
  Retry retry;
  // On entry the caller's last report on the file, or null. It is replaced if it is out of date.
  std::shared_ptr<const Report>* report;
  std::string sha256;  // from the lock, or empty
};

// Starts at most one probe, for all the files that need it. The caller holds the loading mutex,
// which is released while the probe runs.
void update_reports(const ProbeSettings& probe_settings, const CacheSettings& cache_settings,
                    std::span<const ReportRequest> requests);

}  // namespace opdock::loader
