#include "tests/core/linked_plugin.h"

namespace opdock::test {
namespace {

constexpr const char* unary = "f(Tensor x) -> Tensor(out)";

template <class Body>
std::string refusal(Body body) {
  return error_of([&] { runtime_with(body); });
}

template <int Number>
void fill(Context&, In<float>, Out<float> out) {
  *out.data() = Number;
}

TEST(Registration, NamesTheArgumentThatAKernelGetsWrong) {
  EXPECT_THAT(
      refusal([](PluginBuilder& p) {
        p.op("f(Tensor x, double bias = 0) -> Tensor(out)").rule("... -> ...").kernel(identity);
      }),
      HasSubstr("t.f: the cpu float32 kernel does not fit the schema: the schema has double "
                "bias where it takes a tensor to write to"));
  EXPECT_THAT(refusal([](PluginBuilder& p) { p.op(unary).rule("... -> ...").kernel(add<float>); }),
              HasSubstr("the schema has the output out where it takes a tensor"));
  EXPECT_THAT(refusal([](PluginBuilder& p) {
                p.op(unary).rule("... -> ...").optional("x").kernel(identity);
              }),
              HasSubstr("x is optional, so it must be taken as a std::optional"));
}

TEST(Registration, RefusesOpsThatMakeNoSense) {
  EXPECT_THAT(refusal([](PluginBuilder& p) { p.op(unary); }),
              HasSubstr("nothing gives the shape of out"));
  EXPECT_THAT(refusal([](PluginBuilder& p) { p.op(unary).rule("a -> b"); }),
              HasSubstr("the rule has b in an output but in no input"));
  EXPECT_THAT(refusal([](PluginBuilder& p) { p.op(unary).set("ruel", ""); }),
              HasSubstr("ruel is not a property; did you mean rule?"));
  EXPECT_THAT(refusal([](PluginBuilder& p) { p.op(unary).rule("->").backward("g"); }),
              HasSubstr("t.f: backward op g: the plugin does not define it"));
  EXPECT_THAT(refusal([](PluginBuilder& p) {
                p.op(unary).rule("->").backward("g");
                p.op("g(Tensor dy) -> Tensor(x_grad)");
              }),
              HasSubstr("its argument dy is not an argument or output of the forward"));
  EXPECT_THAT(refusal([](PluginBuilder& p) { p.extend("add").rule("->"); }),
              HasSubstr("only kernels can be added"));
}

TEST(Registration, NamesTheFixForAQuestionMark) {
  EXPECT_THAT(refusal([](PluginBuilder& p) { p.op("f(Tensor x, Tensor? bias) -> Tensor(out)"); }),
              HasSubstr(R"(add .optional("bias"))"));
  EXPECT_THAT(refusal([](PluginBuilder& p) { p.op("f(Tensor x) -> Tensor?(mask)"); }),
              HasSubstr(R"(add .optional("mask"))"));
  EXPECT_THAT(refusal([](PluginBuilder& p) { p.op("f(Tensor x, int? n) -> Tensor(out)"); }),
              HasSubstr("give the attribute a default"));
}

void keep_shape(InferContext&, Meta, Meta, MetaOut) {}

TEST(Registration, NamesTheFixForFactorsWithoutSpaces) {
  static const char* rule = nullptr;
  static bool infers = false;
  const auto outcome = [](const char* text, bool has_infer_function) {
    rule = text;
    infers = has_infer_function;
    try {
      runtime_with([](PluginBuilder& p) {
        auto op = p.op("f(Tensor x, Tensor y) -> Tensor(out)").rule(rule);
        if (infers) op.infer(keep_shape);
      });
    } catch (const Error& error) {
      return std::string(error.what());
    }
    return std::string();
  };
  for (const bool has_infer_function : {false, true}) {
    EXPECT_THAT(outcome("mk,kn->mn", has_infer_function),
                HasSubstr(R"(factors need spaces: "m k, k n -> m n")"));
    EXPECT_THAT(outcome("mk,kn->mn; sum k", has_infer_function), HasSubstr("factors need spaces"));
    EXPECT_EQ(outcome("rows, rows -> rows", has_infer_function), "");
  }
  EXPECT_THAT(outcome("...ij,j->...i", false), HasSubstr("... i j, j -> ... i"));
  EXPECT_EQ(outcome("na, nb -> nab", true), "");
}

void count(Context&, In<float>, Out<int64_t>) {}

TEST(Registration, NamesTheFixForAMissingOutDtype) {
  const auto fix = HasSubstr(R"(.out_dtype("out: int64"))");
  EXPECT_THAT(refusal([](PluginBuilder& p) { p.op(unary).rule("... -> ...").kernel(count); }), fix);

  // Its other op works, so this plugin must load.
  Runtime runtime = runtime_with([](PluginBuilder& p) {
    p.op(unary).rule("... -> ...").kernel(count);
    p.op("g(Tensor x) -> Tensor(out)").rule("... -> ...").kernel(identity);
  });
  const Tensor x = counting({1});
  Value output;
  EXPECT_THAT(error_of([&] { runtime.op("t.f").call({x}, {&output, 1}); }), fix);
}

TEST(Registration, ChecksThePropertiesThatEnginesRead) {
  EXPECT_THAT(refusal([](PluginBuilder& p) { p.op(unary).set("autocast", "half"); }),
              HasSubstr("autocast: the value needs float32 or lower"));
  EXPECT_THAT(refusal([](PluginBuilder& p) { p.op(unary).set("autocast", "gpu: lower"); }),
              HasSubstr("needs cpu or cuda"));
  EXPECT_THAT(refusal([](PluginBuilder& p) { p.op(unary).set("elementwise", "yes"); }),
              HasSubstr("needs true or false"));
}

TEST(Registration, IsAllOrNothing) {
  Runtime runtime = runtime_with([](PluginBuilder&) {});
  const auto body = [](PluginBuilder& p) {
    p.op(unary).rule("... -> ...").kernel(identity);
    throw std::runtime_error("halfway");
  };
  EXPECT_THAT(error_of([&] { load<'u'>(runtime, body); }), HasSubstr("halfway"));
  EXPECT_THAT(runtime.op_names(), testing::IsEmpty());
}

TEST(Registration, RefusesANewerAbiAndUnknownFields) {
  Runtime runtime = runtime_with([](PluginBuilder&) {});
  struct Grown {
    OpdockPluginDef def;
    int64_t added;
  };
  static Grown grown;
  const auto declare = [&](uint32_t abi_version, int64_t added) {
    grown = {{sizeof grown, abi_version, "grown", "1"}, added};
    return error_of([&] {
      runtime.load(+[](const OpdockHost* host, OpdockRegistrar* registrar) -> OpdockError* {
        host->declare_plugin(registrar, &grown.def);
        return nullptr;
      });
    });
  };
  EXPECT_THAT(declare(99, 0), HasSubstr("needs ABI version 99, but this opdock has version 2"));
  EXPECT_THAT(declare(1, 5), HasSubstr("sets fields that this version of opdock lacks"));
  EXPECT_EQ(declare(1, 0), "no error");
}

TEST(Registration, LetsAnOlderKernelServeCallsThatLeaveNewAttributesAlone) {
  Runtime runtime = runtime_with([](PluginBuilder& p) {
    p.op("f(Tensor x, int added = 1) -> Tensor(out)")
        .rule("... -> ...")
        .kernel(+[](Context&, In<float>, int added, Out<float> out) { *out.data() = added; });
  });
  const Op f = runtime.op("t.f");
  const Tensor x = counting({1});
  PreparedCall prepared = f.prepare({x}, {x.as_strided({1}, {1})});
  const Tensor y = counting({1});
  PreparedCall direct = f.prepare({x}, {y});
  direct.run();

  load<'u'>(runtime, [](PluginBuilder& p) {
    p.extend("t.f").kernel(fill<50>, KernelOptions().priority(1));
  });
  EXPECT_THAT(values_of(f({x}).tensor()), ElementsAre(50));
  EXPECT_THAT(values_of(f({x, 2}).tensor()), ElementsAre(2));
  direct.run();
  prepared.run();
  EXPECT_THAT(values_of(y), ElementsAre(50));
  EXPECT_THAT(values_of(x), ElementsAre(50));

  EXPECT_THAT(error_of([&] {
                load<'v'>(runtime, [](PluginBuilder& p) { p.extend("t.f").kernel(add<float>); });
              }),
              HasSubstr("the schema has int added where it takes a tensor"));
}

}  // namespace
}  // namespace opdock::test
