#include <random>

#include "tests/core/linked_plugin.h"

namespace opdock::test {
namespace {

constexpr int64_t unknown = OPDOCK_DIM_UNKNOWN;
constexpr int64_t batch = -2;
using Shape = std::optional<Ints>;  // nothing for an unknown rank

// A host whose symbols are text.
struct TextSymbols {
  std::vector<std::string> names{"batch"};

  std::string name(int64_t size) const {
    return size >= 0 ? text(size) : size == unknown ? "?" : names[-2 - size];
  }
  OpdockSymbols table() {
    return {sizeof(OpdockSymbols), this, [](void* user, int32_t operation, int64_t a, int64_t b) {
              auto& self = *static_cast<TextSymbols*>(user);
              self.names.push_back(text('(', self.name(a), "+-*/%|"[operation], self.name(b), ')'));
              return -1 - static_cast<int64_t>(self.names.size());
            }};
  }
};

class Inference : public testing::Test {
 protected:
  Shape infer(const char* op, const char* rule, const std::vector<Shape>& shapes) {
    std::vector<OpdockMetaTensor> metas(shapes.size());
    std::vector<Value> list(shapes.size());
    for (size_t i = 0; i < shapes.size(); ++i) {
      metas[i] = {sizeof metas[i], 0, shapes[i] ? static_cast<int>(shapes[i]->size()) : -1,
                  dtype_of<float>()};
      if (shapes[i]) std::ranges::copy(*shapes[i], metas[i].dims);
      list[i].type = OPDOCK_VALUE_META;
      list[i].as.meta = &metas[i];
    }
    const Value args[] = {Value::list(list), rule};
    const OpdockSymbols table = symbols_.table();
    Outputs outputs(1);
    check(opdock_op_infer(runtime_.op(op).raw(), args, 2, outputs.values().data(), 1, &table));
    const OpdockMetaTensor& out = *outputs.values()[0].as.meta;
    return out.rank < 0 ? Shape() : Ints(out.dims, out.dims + out.rank);
  }
  Shape by_rule(const char* rule, const std::vector<Shape>& shapes) {
    return infer("t.ruled", rule, shapes);
  }
  std::string error(const char* rule, const std::vector<Shape>& shapes) {
    return error_of([&] { by_rule(rule, shapes); });
  }

  TextSymbols symbols_;
  Runtime runtime_ = runtime_with([](PluginBuilder& p) {
    const auto given_rule =
        +[](RuleWriter& rule, List<Meta>, std::string_view given) { rule << given; };
    p.op("ruled(Tensor[] x, str rule) -> Tensor").rule(given_rule);
    p.op("joined(Tensor[] x, str rule) -> Tensor")
        .rule(given_rule)
        .infer(+[](InferContext&, List<Meta> x, std::string_view, MetaOut out) {
          out.set_dim(0, x[0].dim(0) + x[1].dim(0));
          require(x[0].dim(1).number() < 10, "too wide");
        });
  });
};

TEST_F(Inference, FollowsTheRule) {
  EXPECT_EQ(by_rule("[... m k, ... k n] -> ... m n; sum k", {Ints{5, 1, 2, 3}, Ints{7, 3, 4}}),
            Ints({5, 7, 2, 4}));
  EXPECT_EQ(by_rule("[a ... b] -> b ... 2 a", {Ints{3, 4, 5, 6}}), Ints({6, 4, 5, 2, 3}));
  EXPECT_EQ(by_rule("[(h d), d] -> h (2 d)", {Ints{12}, Ints{4}}), Ints({3, 8}));
  EXPECT_EQ(by_rule("[#α #β, #α #β] -> β α", {Ints{1, 3}, Ints{0, 1}}), Ints({3, 0}));
  EXPECT_EQ(by_rule("[, *] -> ", {Ints{}, Ints{2, 2}}), Ints());
  EXPECT_EQ(by_rule("n _ -> ?m n", {Ints{2, 3}, Ints{2, 4}}), Ints({unknown, 2}));
}

TEST_F(Inference, NamesTheAxesThatDisagree) {
  EXPECT_EQ(error("... -> ...", {Ints{2, 3}, Ints{4}}),
            "t.ruled: axis 0 of x[1] (shape [4]) has size 4, but axis 1 of x[0] (shape [2, 3]) has "
            "size 3; they don't broadcast");
  EXPECT_THAT(error("... a b -> a", {Ints{2}}),
              HasSubstr("has rank 1, but the rule \"... a b -> a\" needs at least 2"));
  EXPECT_THAT(error("[(h d), d] -> h", {Ints{10}, Ints{4}}), HasSubstr("needs a multiple of 4"));
  EXPECT_THAT(error("3 -> ", {Ints{2}}), HasSubstr("needs 3"));
  EXPECT_THAT(error("[#i #i] -> i", {Ints{3, 1}}), HasSubstr("both are i"));
  EXPECT_THAT(error("[a, a] -> a", {Ints{2}}),
              HasSubstr("x has 1 tensors, but the rule has operands for 2"));
  EXPECT_THAT(error("... -> ... 1", {Ints(32, 1)}), HasSubstr("the limit is 32"));
}

TEST_F(Inference, KeepsSymbolsAndPrefersNumbers) {
  EXPECT_EQ(by_rule("[... c, c] -> ... c", {Ints{batch, unknown}, Ints{6}}), Ints({batch, 6}));
  EXPECT_EQ(by_rule("... -> ...", {Ints{batch, batch, batch}, Ints{1, 5, batch}}),
            Ints({batch, 5, batch}));
  EXPECT_EQ(by_rule("[... c, c] -> c", {std::nullopt, Ints{6}}), Ints({6}));
  EXPECT_EQ(by_rule("... -> ...", {std::nullopt, Ints{6}}), std::nullopt);
}

TEST_F(Inference, LeavesArithmeticOnSymbolsToTheHost) {
  EXPECT_EQ(symbols_.name(by_rule("a b -> (a b)", {Ints{batch, 4}})->at(0)), "(batch*4)");
  EXPECT_EQ(symbols_.name(infer("t.joined", "_ c -> _ c", {Ints{batch, 4}, Ints{3, 4}})->at(0)),
            "(batch+3)");
}

TEST_F(Inference, PutsOffAFunctionThatNeedsANumber) {
  EXPECT_EQ(infer("t.joined", "_ c -> _ c", {Ints{2, batch}, Ints{3, batch}}),
            Ints({unknown, batch}));
  EXPECT_EQ(error_of([&] { infer("t.joined", "_ c -> _ c", {Ints{2, 10}, Ints{3, 10}}); }),
            "t.joined: too wide");
}

TEST_F(Inference, WithSizesHiddenNeverContradictsTheTruth) {
  std::mt19937 random(2);
  int checked = 0;
  for (int round = 0; round < 4000; ++round) {
    const char* rule = std::array{"... -> ...", "[... #a, #a ..., a] -> a ...",
                                  "[(a b), ... a, #b] -> ... b"}[round % 3];
    std::vector<Shape> shapes(3);
    for (Shape& shape : shapes) {
      shape = Ints(random() % 4 == 0 ? random() % 3 : 1);
      for (int64_t& size : *shape) size = random() % 3;
    }
    if (error(rule, shapes) != "no error") continue;
    const Ints truth = *by_rule(rule, shapes);
    for (Shape& shape : shapes) {
      for (int64_t& size : *shape) size = random() % 3 == 0 ? unknown : size;
      if (random() % 6 == 0) shape.reset();
    }
    const Shape guess = by_rule(rule, shapes);
    if (!guess) continue;
    ++checked;
    ASSERT_TRUE(std::ranges::equal(*guess, truth,
                                   [](int64_t a, int64_t b) { return a == unknown || a == b; }))
        << rule << ": " << text(Span<const int64_t>(*guess), Span<const int64_t>(truth));
  }
  EXPECT_GT(checked, 500);
}

}  // namespace
}  // namespace opdock::test
