// What `opdock run` prints of a tensor that goes to no file.
#pragma once

#include <opdock/tensor.h>

#include <string>

namespace opdock::cli {

// Of a row-major tensor on the CPU: "float32 [2, 2], min 1, max 4, mean 2.5\n  1 2 3 4\n".
std::string summarize(const Tensor& tensor);

}  // namespace opdock::cli
