// c_api/observers.h. The profiler is an observer like any other.

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <boost/nowide/utf/convert.hpp>
#include <format>
#include <map>

#include "core/base/error.h"
#include "core/base/fork_safety.h"
#include "hosts/api/runtime.h"

using namespace opdock;
using namespace opdock::core;

namespace opdock::api {

// Events that agree in all of these make one row of the table.
struct Row {
  Event::Kind kind;
  std::string op;
  std::string detail;
  std::string dtype;
  std::string device;

  auto operator<=>(const Row&) const = default;
};

struct Totals {
  uint64_t count = 0;
  int64_t duration_ns = 0;
  uint64_t bytes = 0;
};

// The name, version and digest of the plugin that has served a call.
using ServedBy = std::array<std::string, 3>;

struct TraceEvent {
  const Row* row;
  const ServedBy* plugin;  // null for other events
  int64_t start_ns;
  int64_t duration_ns;
  uint64_t bytes;
  long thread;
};

}  // namespace opdock::api

using namespace opdock::api;

namespace {

constexpr std::array kind_names{"call", "copy", "fallback", "collective", "passed over"};

// A kernel's label may be any bytes, and JSON must be UTF-8. Other bytes become U+FFFD.
std::string valid_utf8(std::string_view bytes) {
  return boost::nowide::utf::convert_string<char>(bytes.begin(), bytes.end());
}

// A "complete event" of Chrome's trace format, which has its times in microseconds.
boost::json::object to_json(const TraceEvent& event, pid_t process) {
  const Row& row = *event.row;
  const char* kind = kind_names[static_cast<int>(row.kind)];
  const std::string op = valid_utf8(row.op);
  boost::json::object args{{"op", op},
                           {"detail", valid_utf8(row.detail)},
                           {"dtype", row.dtype},
                           {"device", row.device},
                           {"bytes", event.bytes}};
  if (event.plugin != nullptr) {
    const auto& [name, version, digest] = *event.plugin;
    args.insert({{"plugin", valid_utf8(name)},
                 {"plugin_version", valid_utf8(version)},
                 {"plugin_digest", digest}});
  }
  return {{"name", row.kind == Event::Kind::call ? op : kind},
          {"cat", kind},
          {"ph", "X"},
          {"ts", static_cast<double>(event.start_ns) / 1e3},
          {"dur", static_cast<double>(event.duration_ns) / 1e3},
          {"pid", process},
          {"tid", event.thread},
          {"args", std::move(args)}};
}

}  // namespace

// The observing mutex guards its members.
struct OpdockProfiler {
  // The table counts all events, but a trace that grew without bound would fill the memory.
  static constexpr size_t max_trace_events = 1'000'000;

  void record(const Event& event) {
    const auto place = rows.try_emplace({event.kind, event.op, event.detail, text(event.dtype),
                                         text(event.device)})
                           .first;
    Totals& totals = place->second;
    totals = {totals.count + 1, totals.duration_ns + event.duration_ns, totals.bytes + event.bytes};
    if (trace_events.size() == max_trace_events) return;
    const ServedBy* served_by = nullptr;
    if (const Plugin* plugin = event.plugin) {
      ServedBy& known = plugins[plugin->serial()];
      if (known[0].empty())
        known = {plugin->manifest().name, plugin->manifest().version, plugin->digest()};
      served_by = &known;
    }
    trace_events.push_back({&place->first, served_by, event.start_ns, event.duration_ns,
                            event.bytes, syscall(SYS_gettid)});
  }

  std::string format_table() const {
    using Line = std::array<std::string, 7>;
    std::vector<const std::pair<const Row, Totals>*> sorted;
    sorted.reserve(rows.size());
    for (const auto& entry : rows) sorted.push_back(&entry);
    std::ranges::stable_sort(sorted, std::greater(),
                             [](const auto* entry) { return entry->second.duration_ns; });

    std::vector<Line> lines{
        {"op", "kernel or cause", "dtype", "count", "total ms", "each us", "bytes"}};
    for (const auto* entry : sorted) {
      const auto& [row, totals] = *entry;
      const auto ns = static_cast<double>(totals.duration_ns);
      const bool is_call = row.kind == Event::Kind::call;
      lines.push_back({row.op,
                       is_call
                           ? row.detail
                           : text('[', kind_names[static_cast<int>(row.kind)], "] ", row.detail),
                       row.dtype, text(totals.count), std::format("{:.3f}", ns / 1e6),
                       std::format("{:.2f}", ns / 1e3 / static_cast<double>(totals.count)),
                       totals.bytes > 0 ? text(totals.bytes) : ""});
    }
    std::array<size_t, 7> widths{};
    for (const Line& line : lines) {
      for (size_t i = 0; i < line.size(); ++i) widths[i] = std::max(widths[i], line[i].size());
    }
    std::string result;
    for (const Line& line : lines) {
      for (size_t i = 0; i < line.size(); ++i) {
        const std::string padding(widths[i] - line[i].size(), ' ');
        result += i < 3 ? line[i] + padding + "  " : padding + line[i] + "  ";
      }
      result.resize(result.find_last_not_of(' ') + 1);
      result += '\n';
    }
    return result;
  }

  // Events are serialized one at a time, because a tree of them all would take several times the
  // memory of the text.
  std::string format_trace() const {
    const pid_t process = getpid();
    std::string out = R"({"displayTimeUnit":"ns","traceEvents":[)";
    for (const TraceEvent& event : trace_events) {
      out += &event == trace_events.data() ? "\n" : ",\n";
      out += boost::json::serialize(to_json(event, process));
    }
    out += "\n]}\n";
    return out;
  }

  OpdockRuntime* runtime = nullptr;  // null once it is stopped
  std::map<Row, Totals> rows;
  std::map<uint64_t, ServedBy> plugins;  // by serial
  std::vector<TraceEvent> trace_events;
  std::string table;
  std::string trace;
};

OpdockError* opdock_runtime_add_observer(OpdockRuntime* runtime, const OpdockObserver* observer) {
  return catch_errors([&] {
    const OpdockObserver known = read_sized(observer, "the observer");
    require(known.on_event != nullptr, "the observer has no on_event");
    runtime->core.observers().add(known.user, [known](const Event& event) {
      const auto kind = static_cast<int32_t>(event.kind);
      if (kind > std::max<int64_t>(known.last_kind, OPDOCK_EVENT_COLLECTIVE)) return;
      const Plugin* plugin = event.plugin;
      const OpdockEvent c_event{sizeof c_event,
                                kind,
                                event.op.c_str(),
                                event.detail.c_str(),
                                event.dtype,
                                event.device,
                                event.start_ns,
                                event.duration_ns,
                                event.bytes,
                                plugin != nullptr ? plugin->manifest().name.c_str() : "",
                                plugin != nullptr ? plugin->manifest().version.c_str() : "",
                                plugin != nullptr ? plugin->digest().c_str() : ""};
      known.on_event(known.user, &c_event);
    });
  });
}

void opdock_runtime_remove_observer(OpdockRuntime* runtime, void* user) {
  runtime->core.observers().remove(user);
}

OpdockError* opdock_profiler_start(OpdockRuntime* runtime, OpdockProfiler** profiler) {
  return catch_errors([&] {
    auto started = std::make_unique<OpdockProfiler>(runtime);
    runtime->core.observers().add(
        started.get(), [self = started.get()](const Event& event) { self->record(event); });
    *profiler = started.release();
  });
}

void opdock_profiler_stop(OpdockProfiler* profiler) {
  OpdockRuntime* runtime = std::exchange(profiler->runtime, nullptr);
  if (runtime != nullptr) runtime->core.observers().remove(profiler);
}

OpdockError* opdock_profiler_table(OpdockProfiler* profiler, const char** table) {
  return catch_errors([&] {
    const std::scoped_lock lock(observing_mutex());
    profiler->table = profiler->format_table();
    *table = profiler->table.c_str();
  });
}

OpdockError* opdock_profiler_trace(OpdockProfiler* profiler, const char** trace) {
  return catch_errors([&] {
    const std::scoped_lock lock(observing_mutex());
    profiler->trace = profiler->format_trace();
    *trace = profiler->trace.c_str();
  });
}

void opdock_profiler_destroy(OpdockProfiler* profiler) {
  if (profiler != nullptr) opdock_profiler_stop(profiler);
  delete profiler;
}
