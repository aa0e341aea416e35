// Values at which kernels go wrong although they are right on ordinary ones.
#pragma once

#include <array>

#include "hosts/check/call/call.h"

namespace opdock::checker {

// Each replaces some or all of a call's ordinary values.
enum class Extreme {
  none,
  nan,            // a few elements of one tensor
  infinite,       // a few elements of one tensor, of either sign
  masked,         // runs of -inf in one tensor, up to whole rows
  large,          // of either sign, so that exp overflows
  negative,       // all so far below 0 that exp underflows
  offset,         // far from 0 and close together, so that a variance in one pass cancels
  tiny,           // so small that an epsilon matters
  wide_integers,  // with more digits than a float of their size has
  spiked,         // the last element outweighs a long row, so that a lost tail shows
  constant,       // a long sum of equal terms, whose rounding errors add up
};

constexpr std::array extremes{
    Extreme::nan,    Extreme::infinite, Extreme::masked,        Extreme::large,  Extreme::negative,
    Extreme::offset, Extreme::tiny,     Extreme::wide_integers, Extreme::spiked, Extreme::constant};

// A call is a reduction if no output has more elements than this.
constexpr int64_t most_long_sums = 16;

// Whether the call has the sizes and dtypes for such values, in tensors that have none yet.
bool suits(Extreme extreme, const Call& call);

// Changes the values of `filled` in the tensors that have none in `call`. A tensor with a declared
// range gets only finite values within it. Gives whether anything has changed. Only for a child
// process.
bool make_extreme(Extreme extreme, const OpUnderTest& op, const Call& call, Call& filled,
                  uint64_t seed);

}  // namespace opdock::checker
