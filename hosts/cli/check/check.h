// `opdock check`: tests a plugin with no test written by its author. docs/checking.md is the
// manual.
//
//   check.cc        finds the plugin's ops, and reports
//   investigation   for one op and its backward ops: makes cases, shrinks faults, goes on past them
//   examination     runs the cases in child processes, each of which makes one walk through them
//   trial, *_stage  what is asked of one call of one kernel
//   runner          makes that call, within a guarded_run
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "hosts/cli/plugins.h"

namespace opdock::cli {

struct CheckOptions {
  PluginOptions plugins;
  std::string file;
  std::vector<std::string> words;  // ops, and NAME=VALUE as for `run`
  std::vector<std::string> cases;
  std::vector<std::string> skipped_stages;
  uint64_t seed = 0;
  double time_limit = 10;
  bool json = false;
};

// Gives the exit status.
int check_plugin(const CheckOptions& options);

}  // namespace opdock::cli
