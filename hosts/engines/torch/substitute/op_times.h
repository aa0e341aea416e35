// Estimates where torch's time goes, through its RecordFunction callbacks. Watching a call costs a
// few tenths of a microsecond, so after the first calls only a short run now and then is watched.
#pragma once

#include <string>
#include <vector>

#include "hosts/engines/substitution/report.h"

namespace opdock::torch {

// An op's time includes the ops that it calls. One of `composite_ops` counts as its parts instead.
// Names are as in "aten::add.Tensor".
void start_timing_ops(const std::vector<std::string>& composite_ops);
void stop_timing_ops();
// Since the latest start.
std::vector<substitution::UnmappedOp> op_times();

}  // namespace opdock::torch
