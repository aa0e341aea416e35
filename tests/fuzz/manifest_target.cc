// A manifest as the cache stores it, and all that the core parses and links from one.

#include "core/registry/snapshot.h"
#include "loader/cache/report.h"
#include "tests/fuzz/targets.h"

namespace opdock::fuzz {
namespace {

// Adds the correct digest. Otherwise no input would get past the digest check to the parser.
loader::Report read_report(std::string_view object) {
  const auto report = loader::from_json(
      text(R"({"digest":")", loader::digest(object), R"(","report":)", object, "}\n"));
  require(report.has_value(), "it is not a report");
  return *report;
}

}  // namespace

void manifest(std::string_view input) {
  const loader::Report report = read_report(input);
  const std::string stored = loader::to_json(report);
  const auto again = loader::from_json(stored);
  expect(again && again->manifest == report.manifest, "a manifest survives the cache");
  expect(loader::to_json(*again) == stored, "the rest of a report does too");

  const auto plugin = std::make_shared<core::Plugin>(report.manifest, "fuzz.so", "", nullptr);
  const core::Snapshot snapshot({{plugin}});
  for (const std::string_view name : snapshot.op_names()) {
    expect(snapshot.find(name) != nullptr, "an op that is listed is found");
  }
}

}  // namespace opdock::fuzz
