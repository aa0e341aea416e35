// The properties from which a tester makes an op's inputs. docs/reference/checks.md gives the
// language.
//   example   x=float32[2, 3], axis=1
//   range     x: 0.1 to 10, mode: "sum" or "mean"
#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "core/schema/schema.h"

namespace opdock::core {

// float32[5, 2], then perhaps `lod {0, 2, 5}`, `rows {4, 1} of 6`, and the elements in braces.
struct ExampleTensor {
  DType dtype;
  std::vector<int64_t> shape;
  std::vector<std::vector<int64_t>> lod;
  std::optional<std::vector<int64_t>> rows;
  int64_t height = 0;
  // Row-major, and with two for each complex element.
  std::optional<std::vector<Scalar>> numbers;
};

struct ExampleArg {
  std::optional<std::vector<ExampleTensor>> tensors;  // one, unless it is a list
  Value attribute;
};

struct Example {
  std::vector<ExampleArg> args;          // in the schema's order; empty where it is left out
  std::shared_ptr<const Arena> storage;  // holds what the attributes point to
};

Example parse_example(std::string_view text, const Schema& schema);

// What an argument, or each of its elements, may be: from `low` to `high`, or one of `choices`.
struct ValueRange {
  int arg = 0;
  std::optional<Expression> low;
  std::optional<Expression> high;
  std::vector<Value> choices;
};

// The choices point into the arena.
std::vector<ValueRange> parse_ranges(std::string_view text, const Schema& schema, Arena& arena);

}  // namespace opdock::core
