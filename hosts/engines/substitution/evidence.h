// What a pair of results says about a kernel. All tensors here are on the CPU.
#pragma once

#include <opdock/abi.h>

#include <span>
#include <string>

namespace opdock::substitution {

// What a tensor is filled with. A single element other than 0 and 1 counts as varied.
enum class Fill { varied, zeros, ones, one_value };

// It returns at the first two elements that differ.
Fill fill_of(const OpdockTensor& tensor);

struct Comparison {
  bool agrees = true;
  // Of a pair that does not agree:
  double largest_difference = 0;  // infinite unless both are finite floats
  std::string example;            // "1.02 where the engine has 1"
};

// The two have one dtype and shape, and the same strides, with no gaps.
Comparison compare(const OpdockTensor& result, const OpdockTensor& engine_result);

// How large a difference rounding could leave in a result that is far smaller than the inputs, as
// a sum whose terms cancel is.
double rounding_noise(std::span<const OpdockTensor> inputs);

}  // namespace opdock::substitution
