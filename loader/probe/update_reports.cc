#include "loader/probe/update_reports.h"

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <ctime>
#include <system_error>

#include "core/base/cpu_features.h"
#include "loader/probe/client.h"

namespace opdock::loader {
namespace {

using std::chrono::milliseconds;

// A file that has timed out is probed again at each start, since the cause may have gone. Retries
// in the next hour get one second, so that a plugin which still hangs does not delay every start by
// the whole limit.
constexpr milliseconds short_limit(1000);
constexpr int64_t short_limit_period_s = 3600;

// What a verdict depends on besides the file and its libraries: the probe's build, the linker's
// environment variables, and the processor, since machines may share a home directory. It is part
// of each cache key.
std::string describe_environment(const ProbeSettings& settings) {
  const Stamp program = stamp_of(settings.program);
  std::string key = text(settings.program, '\0', program.size, ' ', program.modified_ns, ' ',
                         core::available_cpu_features());
  for (const char* name : {"LD_LIBRARY_PATH", "LD_PRELOAD"}) {
    const char* value = std::getenv(name);
    key += text('\0', value != nullptr ? value : "");
  }
  return key + '\0';
}

// A probe inherits these limits, and under one a correct plugin may fail in any way: a constructor
// that gets no memory aborts, for example.
bool has_resource_limit() {
  return std::ranges::any_of(std::array{RLIMIT_AS, RLIMIT_DATA, RLIMIT_FSIZE}, [](auto resource) {
    rlimit limit{};
    return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
  });
}

bool has_digest(const std::string& path, const std::string& expected) try {
  return digest(read_file(path).bytes) == expected;
} catch (const std::system_error&) {
  return false;
}

bool is_due_for_retry(const Report& report, Retry retry) {
  switch (report.verdict) {
    case Verdict::accepted:
    case Verdict::no_entry:
      return false;
    case Verdict::rejected:
      return retry == Retry::all;
    case Verdict::rejected_for_now:
    case Verdict::timed_out:
      break;
  }
  return retry != Retry::none;
}

class ReportUpdate {
 public:
  ReportUpdate(const ProbeSettings& settings, const CacheSettings& cache_settings)
      : settings_(settings), cache_settings_(cache_settings) {}

  void add(const ReportRequest& request) {
    std::shared_ptr<const Report>& report = *request.report;
    if (report && !is_current(request)) report = nullptr;
    Retry retry = request.retry;
    if (!report) {
      retry = std::max(retry, Retry::transient);  // as this runtime has not tried the file yet
      std::optional<Report> cached = cache().find_report(key(request));
      if (cached) report = std::make_shared<const Report>(std::move(*cached));
      if (report && !is_current(request)) report = nullptr;
    }
    if (report && !is_due_for_retry(*report, retry)) return;
    to_probe_.push_back(&request);
    probe_requests_.push_back({request.path, limit_for(request), request.sha256});
  }

  void finish() {
    if (probe_requests_.empty()) return;
    std::vector<Report> reports = probe(settings_.program, cache_settings_, probe_requests_);
    for (size_t i = 0; i < reports.size(); ++i) {
      const bool had_short_limit = probe_requests_[i].limit < settings_.limit;
      // The earlier time-out stands, so that its hour is not extended.
      if (had_short_limit && reports[i].verdict == Verdict::timed_out) continue;
      if (reports[i].verdict == Verdict::rejected && has_resource_limit()) {
        reports[i].verdict = Verdict::rejected_for_now;
      }
      // The probe has no stamp for a file that it could not read.
      if (reports[i].stamp == Stamp{}) reports[i].stamp = to_probe_[i]->stamp;
      keep(*to_probe_[i], std::move(reports[i]));
    }
    cache().trim();
  }

 private:
  // Made only when it is needed, so that a rescan that finds nothing new stays cheap.
  const Cache& cache() { return cache_ ? *cache_ : cache_.emplace(cache_settings_); }

  std::string key(const ReportRequest& request) {
    if (environment_.empty()) environment_ = describe_environment(settings_);
    return environment_ + request.path;
  }

  void keep(const ReportRequest& request, Report report) {
    if (report.verdict != Verdict::rejected_for_now) cache().store_report(key(request), report);
    *request.report = std::make_shared<const Report>(std::move(report));
  }

  // Whether the report describes the file as it is now. Once the file's stamp has settled, the
  // report is stored again without its digest, so that later starts need not read the file.
  bool is_current(const ReportRequest& request) {
    const Report& report = **request.report;
    if (report.stamp != request.stamp || !libraries_are_unchanged(report)) return false;
    if (report.unsettled_digest.empty()) return true;

    const bool has_settled = is_settled(report.stamp);
    if (!has_digest(request.path, report.unsettled_digest)) return false;
    if (has_settled) {
      Report settled = report;
      settled.unsettled_digest.clear();
      keep(request, std::move(settled));
    }
    return true;
  }

  milliseconds limit_for(const ReportRequest& request) const {
    const Report* last = request.report->get();
    const bool has_just_timed_out =
        last != nullptr && last->verdict == Verdict::timed_out &&
        last->limit_ms >= settings_.limit.count() &&
        std::abs(std::time(nullptr) - last->time) < short_limit_period_s;
    if (!has_just_timed_out || request.retry == Retry::all) return settings_.limit;
    return std::min(short_limit, settings_.limit);
  }

  const ProbeSettings& settings_;
  const CacheSettings& cache_settings_;
  std::optional<Cache> cache_;
  std::string environment_;
  std::vector<const ReportRequest*> to_probe_;
  std::vector<ProbeRequest> probe_requests_;  // one for each of to_probe_
};

}  // namespace

void update_reports(const ProbeSettings& probe_settings, const CacheSettings& cache_settings,
                    std::span<const ReportRequest> requests) {
  ReportUpdate update(probe_settings, cache_settings);
  for (const ReportRequest& request : requests) update.add(request);
  update.finish();
}

}  // namespace opdock::loader
