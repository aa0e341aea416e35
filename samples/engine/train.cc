// Learns to score sentences by the mean of their words' vectors. The sentences are one ragged
// tensor, and the gradient of the word table has only the rows that they use.
#include <exception>
#include <iostream>

#include "engine.h"

namespace {

using namespace std::string_literals;
using engine::Shape;

constexpr int words = 1000;
constexpr int width = 4;

engine::Program make_program() {
  engine::Program program;
  program.variables = {{"ids", {Shape{engine::unknown}, engine::Type::int64, 1}},
                       {"label", {Shape{engine::batch, 1}}},
                       {"table", {Shape{words, width}}},
                       {"weight", {Shape{width, 1}}},
                       {"rate", {Shape{1}}}};
  program.ops = {
      {"lookup_table_v2", {{"Ids", {"ids"}}, {"W", {"table"}}}, {{"Out", {"vectors"}}}, {}},
      {"sequence_pool", {{"X", {"vectors"}}}, {{"Out", {"pooled"}}}, {{"pooltype", "AVERAGE"s}}},
      {"matmul_v2", {{"X", {"pooled"}}, {"Y", {"weight"}}}, {{"Out", {"score"}}}, {}},
      {"elementwise_sub", {{"X", {"score"}}, {"Y", {"label"}}}, {{"Out", {"error"}}}, {}},
      {"elementwise_mul", {{"X", {"error"}}, {"Y", {"error"}}}, {{"Out", {"square"}}}, {}},
      {"reduce_sum", {{"X", {"square"}}}, {{"Out", {"loss"}}}, {{"reduce_all", true}}},

      {"scale", {{"X", {"error"}}}, {{"Out", {"score@GRAD"}}}, {{"scale", 2.0F}}},
      {"matmul_v2_grad",
       {{"X", {"pooled"}}, {"Y", {"weight"}}, {"Out@GRAD", {"score@GRAD"}}},
       {{"X@GRAD", {"pooled@GRAD"}}},
       {}},
      {"sequence_pool_grad",
       {{"X", {"vectors"}}, {"Out@GRAD", {"pooled@GRAD"}}},
       {{"X@GRAD", {"vectors@GRAD"}}},
       {{"pooltype", "AVERAGE"s}}},
      {"lookup_table_v2_grad",
       {{"Ids", {"ids"}}, {"W", {"table"}}, {"Out@GRAD", {"vectors@GRAD"}}},
       {{"W@GRAD", {"table@GRAD"}}},
       {{"is_sparse", true}}},
      {"sgd",
       {{"Param", {"table"}}, {"LearningRate", {"rate"}}, {"Grad", {"table@GRAD"}}},
       {{"ParamOut", {"table"}}},
       {}}};
  return program;
}

engine::Variable dense(Shape shape, std::vector<float> values) {
  engine::Variable variable;
  variable.shape = std::move(shape);
  variable.values = std::move(values);
  return variable;
}

// Feeds the sentences, and takes three steps.
void train(const engine::Program& program, engine::Scope& scope,
           const std::vector<std::vector<int64_t>>& sentences, const std::vector<float>& labels) {
  std::vector<int64_t> ids;
  std::vector<int64_t> offsets{0};
  for (const std::vector<int64_t>& sentence : sentences) {
    ids.insert(ids.end(), sentence.begin(), sentence.end());
    offsets.push_back(static_cast<int64_t>(ids.size()));
  }
  scope["ids"] = {{offsets.back()}, ids, {offsets}, std::nullopt, {}};
  scope["label"] = dense({static_cast<int64_t>(labels.size()), 1}, labels);

  std::cout << "batch of " << sentences.size() << ": loss";
  for (int step = 0; step < 3; ++step) {
    engine::run(program, scope);
    std::cout << ' ' << std::get<std::vector<float>>(scope["loss"].values)[0];
  }
  std::cout << "; rows";
  for (const int64_t row : scope["table@GRAD"].rows) std::cout << ' ' << row;
  std::cout << '\n';
}

}  // namespace

int main() try {
  engine::Program program = make_program();
  engine::compile(program);
  for (const auto& [name, desc] : program.variables) {
    std::cout << name << ": " << to_string(desc) << '\n';
  }

  engine::Scope scope{{"table", dense({words, width}, std::vector<float>(size_t{words} * width))},
                      {"weight", dense({width, 1}, {0.5F, -1, 0.25F, 1})},
                      {"rate", dense({1}, {0.1F})}};
  train(program, scope, {{7, 42, 3}, {999, 42}}, {1, -1});
  train(program, scope, {{3}, {500, 7}, {42, 8, 9, 999}}, {2, 1, -2});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
