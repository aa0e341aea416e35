#include "hosts/engines/substitution/report.h"

#include <opdock/error.h>

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <format>

namespace opdock::substitution {
namespace {

namespace json = boost::json;

using Table = std::vector<std::vector<std::string>>;

// A reason may quote shapes, of which a long run has any number.
constexpr int most_reasons_for_an_op = 32;
constexpr size_t most_unmapped_shown = 8;

std::string duration(double seconds) {
  if (seconds == 0) return "";
  const bool is_long = std::abs(seconds) >= 1;
  return std::format("{:.2f} {}", is_long ? seconds : seconds * 1e3, is_long ? "s" : "ms");
}

// The first row has the titles. The first column and those from `first_text` on are text, and the
// others are numbers.
std::string to_text(const Table& table, size_t first_text) {
  if (table.size() == 1) return "";
  std::vector<size_t> widths(table[0].size());
  for (const auto& row : table) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string lines = "\n";
  for (const auto& row : table) {
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string gap(widths[i] - row[i].size(), ' ');
      lines += (i == 0 || i >= first_text ? row[i] + gap : gap + row[i]) + "  ";
    }
    lines.resize(lines.find_last_not_of(' ') + 1);
    lines += '\n';
  }
  return lines;
}

}  // namespace

Tally& Report::tally(Outcome outcome) {
  const bool is_new_reason = !outcome.reason.empty() && !tallies_.contains(outcome);
  if (is_new_reason && ++reason_counts_[outcome.op] > most_reasons_for_an_op) {
    outcome = {outcome.op, "other reasons"};
  }
  return tallies_[outcome];
}

std::string Report::to_json(const std::string& title, std::vector<UnmappedOp> unmapped) const {
  Table served{{"Served", "Calls", "Time gained", "Plugin", "Kernel"}};
  Table left{{"Left to the engine", "Calls", "Why"}};
  json::array rows;
  for (const auto& [outcome, tally] : tallies_) {
    const int64_t calls = tally.calls;
    const int64_t nodes = tally.nodes;
    if (calls == 0 && nodes == 0) continue;
    const double gained = static_cast<double>(tally.nanoseconds_gained) / 1e9;
    rows.push_back({{"op", outcome.op},
                    {"calls", calls},
                    {"nodes", nodes},
                    {"kernel", outcome.kernel},
                    {"plugin", outcome.plugin},
                    {"seconds_gained", gained},
                    {"reason", outcome.reason}});
    if (outcome.reason.empty()) {
      served.push_back({outcome.op, text(calls), duration(gained), outcome.plugin, outcome.kernel});
    } else {
      left.push_back({outcome.op,
                      nodes > 0 ? text(nodes, nodes > 1 ? " nodes" : " node") : text(calls),
                      outcome.kernel.empty()
                          ? outcome.reason
                          : text(outcome.kernel, " from ", outcome.plugin, ": ", outcome.reason)});
    }
  }

  std::ranges::stable_sort(unmapped, std::greater(),
                           [](const UnmappedOp& op) { return std::pair(op.seconds, op.count); });
  const bool is_timed = !unmapped.empty() && unmapped[0].seconds > 0;
  Table missing{{"No kernel yet", is_timed ? "Calls" : "Nodes", is_timed ? "Time" : ""}};
  json::array unmapped_rows;
  for (const auto& [op, count, seconds] : unmapped) {
    unmapped_rows.push_back({{"op", op}, {"count", count}, {"seconds", seconds}});
    if (missing.size() <= most_unmapped_shown)
      missing.push_back({op, text(count), duration(seconds)});
  }

  const std::string summary = trials == 0
                                  ? "No kernel had to be verified."
                                  : text("Verifying and timing took ", duration(trial_seconds),
                                         " in ", trials, trials > 1 ? " calls." : " call.");
  const std::string report = text(
      title, '\n', served.size() == 1 ? "\nNo call was served.\n" : to_text(served, 3),
      to_text(left, 2), to_text(missing, 3), '\n', summary,
      "\nA match with the engine is evidence, not proof; `opdock check` tests a plugin further.");
  return json::serialize(json::object{
      {"text", report}, {"rows", std::move(rows)}, {"unmapped", std::move(unmapped_rows)}});
}

}  // namespace opdock::substitution
