// Runs opdock-probe for a host, and defines the protocol between the two.
//
// The probe's arguments are the cache's directory and size limit, and its standard input is a
// socket to the host. For each file the host sends "LIMIT_MS SHA256 PATH" and a NUL, where SHA256
// is empty without a lock. It then shuts down its side. The probe answers with a line "INDEX
// REPORT" for each file, in any order.
#pragma once

#include <chrono>
#include <span>
#include <string>
#include <vector>

#include "loader/cache/cache.h"
#include "loader/cache/report.h"

namespace opdock::loader {

struct ProbeRequest {
  std::string path;
  std::chrono::milliseconds limit;
  std::string sha256;  // from the lock: a file with another is rejected before any of its code runs
};

// Runs `program` once for all the files. Every file gets a report, even if the program fails. The
// caller holds the loading mutex, locked exactly once. The mutex is released while the program
// runs, so that other threads can open plugins and fork.
std::vector<Report> probe(const std::string& program, const CacheSettings& cache,
                          std::span<const ProbeRequest> requests);

}  // namespace opdock::loader
