// An engine with variables of its own, and plugins with mappings that are written in the test.
#include <opdock/engine.h>
#include <opdock/mapping.h>

#include <cstdlib>
#include <map>

#include "tests/core/linked_plugin.h"

namespace opdock::test {
namespace {

constexpr int64_t unknown = OPDOCK_DIM_UNKNOWN;
constexpr int64_t batch = -2;

// A description, a tensor, or an array of either.
struct Var : MetaTensor {
  Var() = default;
  explicit Var(Dims sizes, DType type = dtype_of<float>())
      : shape(std::move(sizes)), element(type) {}
  explicit Var(const Tensor& given) { Var::set_tensor(given); }

  Dims dims() const override { return shape; }
  DType dtype() const override { return element; }
  Kind kind() const override { return storage; }
  Layout layout() const override { return channels; }
  size_t lod_levels() const override { return lod.size(); }
  void set_kind(Kind kind) override { storage = kind; }
  void set_dims(const Dims& dims) override { shape = dims; }
  void set_dtype(DType dtype) override { element = dtype; }
  void set_layout(Layout layout) override { channels = layout; }
  void share_lod(const MetaTensor& source, size_t levels) override {
    lod = static_cast<const Var&>(source).lod;
    lod.resize(levels);
  }

  const OpdockTensor* tensor() const override { return value.raw(); }
  const OpdockTensor* destination() override { return memory.raw(); }
  void set_tensor(const TensorView& made) override {
    value = Tensor::from_description(*made.raw());
    shape = shape_of(value);
    element = value.dtype();
    channels = value.layout();
    lod.clear();
    for (int i = 0; i < static_cast<int>(value.lod_levels()); ++i) {
      lod.emplace_back(value.lod(i).begin(), value.lod(i).end());
    }
  }

  int64_t array_size() const override { return count; }
  MetaTensor* array_item(size_t item) override { return &items.at(item); }
  void resize_array(int64_t size) override {
    count = size;
    items.resize(std::max<int64_t>(size, 0));
  }

  Dims shape;
  DType element;
  Kind storage = Kind::dense;
  Layout channels = Layout::none;
  std::vector<Ints> lod;  // at compile time the levels are empty
  Tensor value;
  Tensor memory;
  int64_t count = OPDOCK_NOT_ARRAY;
  std::vector<Var> items;
};

Var array_of(std::vector<Var> items) {
  Var array;
  array.count = std::ssize(items);
  array.items = std::move(items);
  return array;
}

struct Node : ArgumentMappingContext {
  using Slots = std::map<std::string, std::vector<Var*>>;

  Node(std::string op, Slots in, Slots out, std::map<std::string, Attribute> given = {})
      : name(std::move(op)),
        inputs(std::move(in)),
        outputs(std::move(out)),
        values(std::move(given)) {}

  std::string dialect() const override { return language; }
  std::string type() const override { return name; }
  int64_t version() const override { return opset; }
  bool is_compile_time() const override { return compiles; }
  size_t input_size(const std::string& slot) const override { return inputs[slot].size(); }
  size_t output_size(const std::string& slot) const override { return outputs[slot].size(); }
  Var* input(const std::string& slot, size_t item) const override { return inputs[slot].at(item); }
  Var* output(const std::string& slot, size_t item) const override {
    return outputs[slot].at(item);
  }
  Attribute attribute(const std::string& key) const override { return values[key]; }

  std::string language = "paddle";
  std::string name;
  int64_t opset = 7;
  bool compiles = false;
  mutable Slots inputs;
  mutable Slots outputs;
  mutable std::map<std::string, Attribute> values;
};

const Runtime& standard() {
  static const Runtime runtime = [] {
    setenv("XDG_CACHE_HOME", CACHE_HOME, 1);
    Runtime made({.struct_size = sizeof(OpdockRuntimeOptions), .flags = OPDOCK_RUNTIME_ISOLATED});
    made.load(STANDARD_PLUGIN);
    made.load(COMPAT_PLUGIN);
    return made;
  }();
  return runtime;
}

void compile(Node node, const Runtime& runtime = standard()) {
  node.compiles = true;
  const OpdockSymbols symbols{.struct_size = sizeof symbols,
                              .name = [](void* /*user*/, int64_t /*symbol*/) { return "batch"; }};
  infer_meta(runtime, map_arguments(runtime, node), node, &symbols);
}

void infer(const Node& node) { infer_meta(standard(), map_arguments(standard(), node), node); }

void run(const Node& node, const Runtime& runtime = standard()) {
  call_kernel(runtime, map_arguments(runtime, node), node);
}

TEST(Engine, LodAndLayoutPassOnAtCompileTime) {
  Var x(Ints{batch, 4, 4, 3});
  x.lod.resize(2);
  x.channels = Layout::nhwc;
  Var out;
  compile({"relu", {{"X", {&x}}}, {{"Out", {&out}}}});
  EXPECT_EQ(out.shape, x.shape);
  EXPECT_EQ(out.lod.size(), 2);
  EXPECT_EQ(out.channels, Layout::nhwc);

  compile({"sequence_pool", {{"X", {&x}}}, {{"Out", {&out}}}});
  EXPECT_EQ(out.shape, (Ints{unknown, 4, 4, 3}));
  EXPECT_EQ(out.lod.size(), 1);

  compile({"mean", {{"X", {&x}}}, {{"Out", {&out}}}});
  EXPECT_TRUE(out.lod.empty());
  EXPECT_EQ(out.channels, Layout::none);
}

TEST(Engine, LodAndLayoutPassOnAtRunTime) {
  Var x(counting({5, 1, 2}).with_lod({{0, 1, 3}, {0, 2, 3, 5}}).with_layout(Layout::nchw));
  Var inferred;
  Var made;
  infer({"relu", {{"X", {&x}}}, {{"Out", {&inferred}}}});
  run({"relu", {{"X", {&x}}}, {{"Out", {&made}}}});
  for (const Var* out : {&inferred, &made}) {
    EXPECT_THAT(out->lod, ElementsAre(Ints{0, 1, 3}, Ints{0, 2, 3, 5}));
    EXPECT_EQ(out->channels, Layout::nchw);
  }
  infer({"sequence_pool", {{"X", {&x}}}, {{"Out", {&inferred}}}});
  EXPECT_THAT(inferred.lod, ElementsAre(Ints{0, 1, 3}));
}

TEST(Engine, AnOutputGoesToItsDestinationAndOneWithoutAVariableIsSkipped) {
  Var x(counting({6}));
  Var first;
  Var last;
  first.memory = tensor({2}, {0, 0});
  run({"split", {{"X", {&x}}}, {{"Out", {&first, nullptr, &last}}}, {{"num", 3}}});
  EXPECT_THAT(values_of(first.memory), ElementsAre(1, 2));
  EXPECT_FALSE(first.value);
  EXPECT_THAT(values_of(last.value), ElementsAre(5, 6));
}

TEST(Engine, AnInPlaceOutputMayBeItsOwnInput) {
  Var param(counting({3}));
  Var rate(tensor({1}, {2}));
  Var grad(counting({3}));
  run({"sgd",
       {{"Param", {&param}}, {"LearningRate", {&rate}}, {"Grad", {&grad}}},
       {{"ParamOut", {&param}}}});
  EXPECT_THAT(values_of(param.value), ElementsAre(-1, -2, -3));
}

TEST(Engine, ATensorArrayStandsForAList) {
  Var x(counting({6}));
  Var parts = array_of({});
  const Node split("split", {{"X", {&x}}}, {{"Out", {&parts}}}, {{"sections", Ints{1, -1}}});
  compile(split);
  ASSERT_EQ(parts.count, 2);
  EXPECT_EQ(parts.items[1].shape, Ints{5});

  run(split);
  std::swap(parts.items[0], parts.items[1]);
  Var out;
  run({"concat", {{"X", {&parts}}}, {{"Out", {&out}}}});
  EXPECT_THAT(values_of(out.value), ElementsAre(2, 3, 4, 5, 6, 1));
  EXPECT_EQ(error_of([&] { run({"relu", {{"X", {&parts}}}, {{"Out", {&out}}}}); }),
            "paddle relu: X, the x of compat.relu_without_nan: it holds a tensor array, where a "
            "tensor is needed");
}

TEST(Engine, AnArrayMayHaveAnUnknownSizeAtCompileTime) {
  Var x(Ints{batch, 6}, dtype_of<double>());
  Var sections(Ints{unknown}, dtype_of<int64_t>());
  Var parts = array_of({});
  compile({"split",
           {{"X", {&x}}, {"SectionsTensorList", {&sections}}},
           {{"Out", {&parts}}},
           {{"axis", 1}}});
  EXPECT_EQ(parts.count, OPDOCK_ARRAY_UNKNOWN);
  EXPECT_EQ(parts.shape, (Ints{batch, unknown}));

  Var out;
  compile({"concat", {{"X", {&parts}}}, {{"Out", {&out}}}});
  EXPECT_EQ(out.shape, std::nullopt);
  EXPECT_EQ(out.element, dtype_of<double>());

  Var grads = array_of({});
  compile({"concat_grad", {{"X", {&parts}}, {"Out@GRAD", {&x}}}, {{"X@GRAD", {&grads}}}});
  EXPECT_EQ(grads.count, OPDOCK_ARRAY_UNKNOWN);
  EXPECT_EQ(grads.shape, parts.shape);
}

TEST(Engine, ErrorsNameTheForeignOpItsSlotsAndItsSymbols) {
  Var x(Ints{batch, 3});
  Var y(Ints{4, 5});
  Var out;
  EXPECT_THAT(
      error_of([&] { compile({"matmul_v2", {{"X", {&x}}, {"Y", {&y}}}, {{"Out", {&out}}}}); }),
      testing::AllOf(testing::StartsWith("paddle matmul_v2: matmul: "),
                     HasSubstr("axis 1 of x (shape [batch, 3]) has size 3")));
  EXPECT_EQ(error_of([&] { compile({"matmul_v2", {{"X", {&x}}}, {{"Out", {&out}}}}); }),
            "paddle matmul_v2: Y, the y of matmul: it is missing");
  EXPECT_EQ(error_of([&] { run({"relu", {{"X", {&x}}}, {{"Out", {&out}}}}); }),
            "paddle relu: X, the x of compat.relu_without_nan: its variable has no value");
  EXPECT_EQ(error_of([&] { compile({"split", {{"X", {&y}}}, {{"Out", {&out}}}, {{"num", 2}}}); }),
            "paddle split: Out has 1 variables, but the op gives 2 tensors");
}

TEST(Engine, AnExceptionOfTheEnginesComesBackOut) {
  struct Broken : Node {
    using Node::Node;
    Var* input(const std::string& /*slot*/, size_t /*item*/) const override {
      throw std::out_of_range("no such variable");
    }
  };
  Var x(counting({2}));
  Var out;
  EXPECT_THROW(run(Broken("relu", {{"X", {&x}}}, {{"Out", {&out}}})), std::out_of_range);
  EXPECT_FALSE(out.value);
}

TEST(Engine, AnOpWithoutAMappingHasTheNamesOfItsSchema) {
  Node node("fused_linear", {}, {});
  node.language = "mine";
  const KernelSignature signature = map_arguments(standard(), node);
  const auto named = [](const char* name) { return testing::Field(&ArgumentSource::name, name); };
  EXPECT_EQ(signature.name, "fused_linear");
  EXPECT_THAT(signature.inputs, ElementsAre(named("x"), named("weight"), named("bias")));
  EXPECT_THAT(signature.attributes, ElementsAre(named("activation"), named("transpose_weight")));
  EXPECT_THAT(signature.outputs, ElementsAre(named("out")));
}

TEST(Engine, AnUnknownOpIsNotFound) {
  try {
    run({"elementwise_adds", {}, {}});
    FAIL();
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), ErrorCode::not_found);
    EXPECT_THAT(error.what(), HasSubstr("paddle elementwise_adds: no plugin has a mapping"));
    EXPECT_THAT(error.what(), HasSubstr("did you mean elementwise_add"));
  }
}

TEST(Engine, AnEngineMayWriteASignatureItself) {
  Var x(counting({2}));
  Var out;
  const Node node("anything", {{"in", {&x}}}, {{"result", {&out}}});
  call_kernel(standard(), {"scale", {"in"}, {constant(3), constant(0.5)}, {"result"}}, node);
  EXPECT_THAT(values_of(out.value), ElementsAre(3.5, 6.5));
  EXPECT_THAT(error_of([&] { call_kernel(standard(), {"relu", {"in", "in"}, {}, {}}, node); }),
              HasSubstr("the signature has more inputs, attributes or outputs than relu("));
  const KernelSignature early{"tile", {"in"}, {constant(Attribute::unknown(1))}, {"result"}};
  EXPECT_THAT(error_of([&] { call_kernel(standard(), early, node); }),
              HasSubstr("map the op again at run time"));
}

TEST(Engine, AReductionThatMayDoNothingIsMappedAgainOnceItsAxesAreCounted) {
  Var x(counting({2}));
  Var axes(Ints{unknown}, dtype_of<int64_t>());
  Var out;
  Node node("ReduceSum", {{"input", {&x, &axes}}}, {{"output", {&out}}},
            {{"noop_with_empty_axes", 1}});
  node.language = "onnx";
  node.opset = 13;
  node.compiles = true;
  const KernelSignature early = map_arguments(standard(), node);

  node.compiles = false;
  int64_t none = 0;
  axes.set_tensor(from_blob(&none, {0}));
  EXPECT_THAT(error_of([&] { call_kernel(standard(), early, node); }),
              HasSubstr("map the op again at run time"));
  run(node);
  EXPECT_THAT(values_of(out.value), ElementsAre(1, 2));
}

TEST(Mapping, AFunctionSeesAllOfTheForeignOp) {
  const Runtime runtime = runtime_with([](PluginBuilder& p) {
    add_mapping(p, "paddle", "probe", [](const ArgumentMappingContext& op) -> KernelSignature {
      return {text(op.version(), op.is_compile_time(), ' ', op.has_input("A"), op.has_input("B"),
                   op.has_input("C"), op.has_output("Out"), op.has_attr("k"), op.has_attr("j"), ' ',
                   op.input_size("B"), op.output_size("Out"), ' ', op.is_dense_input("A"),
                   op.is_selected_rows_input("A"), ' ', op.attr<std::string>("k"),
                   Span<const int64_t>(*op.required_input("A").dims()))};
    });
  });
  Var rows(Ints{9, batch});
  rows.storage = Kind::selected_rows;
  Node node("probe", {{"A", {&rows}}, {"B", {nullptr, &rows}}}, {{"Out", {&rows}}}, {{"k", "v"}});
  node.compiles = true;
  EXPECT_EQ(map_arguments(runtime, node).name, "71 100110 21 01 v[9, -2]");
}

TEST(Mapping, MistakesInRegistrationAreRefused) {
  EXPECT_THAT(error_of([] {
                runtime_with([](PluginBuilder& p) {
                  add_renames(p, "d", "twice", "relu", {});
                  add_renames(p, "d", "twice", "silu", {});
                });
              }),
              HasSubstr("d twice is mapped twice"));
  EXPECT_THAT(
      error_of([] {
        runtime_with([](PluginBuilder& p) { add_renames(p, "d", "t", "relu", {{9, "x", "X"}}); });
      }),
      HasSubstr("a rename has the unknown kind 9"));
  EXPECT_THAT(
      error_of([] { runtime_with([](PluginBuilder& p) { add_mapping(p, "d", "t", nullptr); }); }),
      HasSubstr("needs either a function, or an op with renames"));
}

struct Settings {
  std::vector<std::string> messages;
  int allocations = 0;
};

template <int Number>
Runtime numbered_runtime(Settings& settings) {
  const OpdockAllocator allocator{sizeof allocator, &settings,
                                  [](void* user, size_t size) {
                                    ++static_cast<Settings*>(user)->allocations;
                                    return operator new(size, std::align_val_t{64});
                                  },
                                  [](void* /*user*/, void* memory, size_t /*size*/) {
                                    operator delete(memory, std::align_val_t{64});
                                  }};
  const auto log = [](void* user, int32_t /*level*/, const char* message) {
    static_cast<Settings*>(user)->messages.emplace_back(message);
  };
  return runtime_with(
      [](PluginBuilder& p) {
        p.op(text("only_", Number, "(Tensor x) -> Tensor(out)").c_str())
            .rule("... -> ...")
            .kernel(+[](Context& ctx, In<float> /*x*/, Out<float> out) {
              ctx.log(LogLevel::info, "running");
              out.data()[0] = static_cast<float>(10 * Number + ctx.thread_count());
            });
        add_renames(p, "paddle", "mine", text("t.only_", Number).c_str(),
                    {{OPDOCK_RENAME_INPUT, "x", "X"}});
      },
      {.threads = Number, .allocator = &allocator, .log = log, .log_user = &settings});
}

TEST(Runtimes, TwoInOneProcessShareNoOpsMappingsOrSettings) {
  Settings first;
  Settings second;
  const Runtime one = numbered_runtime<1>(first);
  Runtime two = numbered_runtime<2>(second);
  Var x(counting({1}));
  Var out;
  const Node node("mine", {{"X", {&x}}}, {{"out", {&out}}});

  run(node, one);
  EXPECT_THAT(values_of(out.value), ElementsAre(11));
  EXPECT_TRUE(second.messages.empty() && second.allocations == 0);
  run(node, two);
  EXPECT_THAT(values_of(out.value), ElementsAre(22));
  for (const Settings* settings : {&first, &second}) {
    EXPECT_EQ(settings->messages.size(), 1);
    EXPECT_EQ(settings->allocations, 1);
  }

  EXPECT_THAT(one.op_names(), ElementsAre("t.only_1"));
  load(two, [](PluginBuilder& /*plugin*/) {});
  EXPECT_THAT(error_of([&] { run(node, two); }), HasSubstr("no plugin has a mapping"));
  EXPECT_EQ(map_arguments(one, node).name, "t.only_1");
}

}  // namespace
}  // namespace opdock::test
