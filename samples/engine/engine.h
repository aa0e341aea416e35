// A small graph engine. Its programs and variables are its own, and name nothing of opdock's.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace engine {

using Shape = std::vector<int64_t>;

// Sizes that are known only when a program runs.
constexpr int64_t unknown = -1;
constexpr int64_t batch = -2;

enum class Type { float32, int64 };

// What is known of a variable at compile time.
struct VarDesc {
  std::optional<Shape> shape;
  Type type = Type::float32;
  size_t lod_level = 0;  // if it has any, the rows make up `batch` sequences
  bool is_sparse = false;
};

struct OpDesc {
  using Slots = std::map<std::string, std::vector<std::string>>;

  std::string type;
  Slots inputs;
  Slots outputs;
  std::map<std::string, std::variant<bool, int, float, std::string, std::vector<int>>> attributes;
};

struct Program {
  std::map<std::string, VarDesc> variables;
  std::vector<OpDesc> ops;
};

// A variable at run time.
struct Variable {
  Shape shape;
  std::variant<std::vector<float>, std::vector<int64_t>> values;
  std::vector<std::vector<int64_t>> lod;
  // If it is sparse: how many rows it has in all, and the number of each that it stores.
  std::optional<int64_t> height;
  std::vector<int64_t> rows;
};

using Scope = std::map<std::string, Variable>;

// Describes the variables that the ops write, and throws if an op can never run.
void compile(Program& program);
void run(const Program& program, Scope& scope);

// "float32[batch, 4]".
std::string to_string(const VarDesc& desc);

}  // namespace engine
