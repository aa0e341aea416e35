#include "hosts/check/report/report.h"

#include <opdock/error.h>

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <sstream>

#include "hosts/command/printable.h"
#include "hosts/command/runtime/json.h"

namespace opdock::checker {
namespace {

namespace json = boost::json;
using cli::array_json;
using cli::string_json;

std::string count_of(size_t count, std::string_view noun) {
  return text(count, ' ', noun, count == 1 ? "" : "s");
}

std::string format_finding(const Finding& finding) {
  const Fault& fault = finding.fault;
  std::string result = text('\n', finding.op, ": ", name_of(fault.kind), ": ", fault.message, '\n');
  const auto add = [&](const char* label, const std::string& value) {
    if (!value.empty()) result += text("  ", label, value, '\n');
  };
  add("kernel    ", finding.kernel);
  add("input     ", finding.input);
  add("expected  ", fault.expected);
  add("actual    ", fault.actual);
  std::istringstream frames(finding.backtrace);
  const char* label = "backtrace ";
  for (std::string frame; std::getline(frames, frame); label = "          ") add(label, frame);
  add("repeat    ", finding.command);
  return result;
}

const char* status_json(Status status) {
  return status == Status::passed ? "passed" : status == Status::failed ? "failed" : "not checked";
}

}  // namespace

Status Report::status() const {
  if (!findings.empty()) return Status::failed;
  const bool has_gap =
      ops.empty() || std::ranges::count(ops, Status::not_checked, &OpReport::status) > 0;
  return has_gap ? Status::not_checked : Status::passed;
}

std::string format_op(const OpReport& op, size_t name_width) {
  const char* const labels[] = {"ok           ", "FAILED       ", "NOT CHECKED  "};
  std::string line = labels[static_cast<int>(op.status)] + op.name;
  if (op.cases > 0 && op.status != Status::failed) {
    line += text(std::string(name_width - std::min(name_width, op.name.size()), ' '), "  ",
                 count_of(op.cases, "case"),
                 op.kernels > 0 ? ", " + count_of(op.kernels, "kernel") : "");
  }
  for (const std::string& gap : op.gaps) line += "\n               not checked: " + gap;
  return cli::printable_lines(line + '\n');
}

std::string format_conclusion(const Report& report) {
  std::string result;
  for (const Finding& finding : report.findings) result += format_finding(finding);
  for (const Warning& warning : report.warnings) {
    result += text("\nwarning: ", warning.kind, ": ", warning.message, '\n');
  }
  const auto count = [&](Status status) {
    return std::ranges::count(report.ops, status, &OpReport::status);
  };
  return text(cli::printable_lines(result), '\n', count_of(report.ops.size(), "op"), ": ",
              count(Status::passed), " passed, ", count(Status::failed), " failed, ",
              count(Status::not_checked), " not checked (seed ", report.seed, ")\n");
}

std::string format_json(const Report& report) {
  const auto op_json = [](const OpReport& op) {
    return json::object{{"name", string_json(op.name)},
                        {"status", status_json(op.status)},
                        {"cases", op.cases},
                        {"kernels", op.kernels},
                        {"not_checked", array_json(op.gaps, string_json)}};
  };
  const auto finding_json = [](const Finding& finding) {
    return json::object{{"fault", name_of(finding.fault.kind)},
                        {"op", string_json(finding.op)},
                        {"kernel", string_json(finding.kernel)},
                        {"message", string_json(finding.fault.message)},
                        {"input", string_json(finding.input)},
                        {"expected", string_json(finding.fault.expected)},
                        {"actual", string_json(finding.fault.actual)},
                        {"backtrace", string_json(finding.backtrace)},
                        {"command", string_json(finding.command)}};
  };
  const auto warning_json = [](const Warning& warning) {
    return json::object{{"warning", warning.kind}, {"message", string_json(warning.message)}};
  };
  return json::serialize(json::object{{"plugin", string_json(report.plugin)},
                                      {"seed", report.seed},
                                      {"status", status_json(report.status())},
                                      {"ops", array_json(report.ops, op_json)},
                                      {"findings", array_json(report.findings, finding_json)},
                                      {"warnings", array_json(report.warnings, warning_json)}}) +
         '\n';
}

}  // namespace opdock::checker
