// What a pair of results says about a kernel. All tensors here are on the CPU.
#pragma once

#include <opdock/abi.h>

#include <span>
#include <string>

namespace opdock::substitution {

// Whether a tensor is all zeros or all ones, which leave a sum or a product as it is.
enum class Fill { other, zeros, ones };

// These return as soon as they know.
Fill fill_of(const OpdockTensor& raw);
// Whether it has two finite elements that differ, or else is one finite number other than 0.
bool is_varied(const OpdockTensor& tensor);

struct Comparison {
  bool agrees = true;
  // Of a pair that does not agree:
  double largest_difference = 0;    // infinite unless both are finite floats
  std::string example;              // "1.02 where the engine has 1"
  bool is_engine_infinite = false;  // or NaN, in that example
};

// The two have one dtype and shape, and the same strides, with no gaps.
Comparison compare(const OpdockTensor& result, const OpdockTensor& engine_result);

// Whether the difference may come from an overflow, which one side avoids and the other does not.
bool may_be_overflow(const Comparison& comparison, std::span<const OpdockTensor> inputs);
// How large a difference rounding could leave in a result that is far smaller than the inputs, as
// a sum whose terms cancel is.
double rounding_noise(std::span<const OpdockTensor> inputs);

}  // namespace opdock::substitution
