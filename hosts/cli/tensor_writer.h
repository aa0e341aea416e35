// Writes tensors to files, each in the format that its name says.
#pragma once

#include <string>
#include <vector>

#include "hosts/command/output_files.h"
#include "hosts/command/runtime/tensor_files.h"

namespace opdock::cli {

struct PlacedTensor {
  Location location;  // with a name if it is in an archive
  Tensor tensor;      // row-major and on the CPU
};

// Writes these and `others`, or nothing. An archive that exists keeps the arrays that have other
// names.
void write_tensors(const std::vector<PlacedTensor>& tensors, const std::vector<OutputFile>& others);

}  // namespace opdock::cli
