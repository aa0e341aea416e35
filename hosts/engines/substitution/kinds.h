// Two ways to tell calls apart: exactly, to find what was worked out for the same call before, and
// by kind, which is what a kernel is verified and timed for.
#pragma once

#include <boost/container/small_vector.hpp>
#include <string>

#include "hosts/engines/substitution/engine_call.h"

namespace opdock::substitution {

using CallKey = boost::container::small_vector<uint64_t, 96>;

// Adds everything about the call but its tensors' addresses and elements.
void add_description(const EngineCall& call, CallKey& key);
// For a small tensor on the CPU, whose elements a mapping or a rule has read.
void add_elements(const OpdockTensor& tensor, CallKey& key);

// Calls are of one kind if they have the same dtypes, orders of strides and classes of sizes, and
// nearly the same attributes. `read` are the tensors that stand for attributes.
std::string kind_of(const EngineOp& op, const EngineCall& call,
                    std::span<const OpdockTensor* const> read);

}  // namespace opdock::substitution
