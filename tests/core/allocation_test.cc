#include "tests/core/linked_plugin.h"

namespace {

thread_local int allocations = 0;

}  // namespace

// operator new ends up in these too.
extern "C" {
void* __libc_malloc(size_t size);                      // NOLINT(readability-identifier-naming)
void* __libc_calloc(size_t count, size_t size);        // NOLINT(readability-identifier-naming)
void* __libc_memalign(size_t alignment, size_t size);  // NOLINT(readability-identifier-naming)

[[gnu::visibility("default")]] void* malloc(size_t size) {
  ++allocations;
  return __libc_malloc(size);
}
[[gnu::visibility("default")]] void* calloc(size_t nmemb, size_t size) {
  ++allocations;
  return __libc_calloc(nmemb, size);
}
[[gnu::visibility("default")]] int posix_memalign(void** memptr, size_t alignment, size_t size) {
  ++allocations;
  *memptr = __libc_memalign(alignment, size);
  return *memptr != nullptr ? 0 : ENOMEM;
}
}

namespace opdock::test {
namespace {

class HeapUse : public testing::Test {
 protected:
  // Of a second run: the first sets up the thread.
  template <class Body>
  static int allocations_in(const Body& body) {
    body();
    const int before = allocations;
    body();
    return allocations - before;
  }

  Runtime runtime_ = runtime_with([](PluginBuilder& p) {
    p.op("add(Tensor x, Tensor y, int unused = 0) -> Tensor")
        .rule(+[](RuleWriter& rule, Meta, Meta, int) { rule << "..., ... -> ..."; })
        .kernel(add<float>, KernelOptions().args("x, y"));
  });
  Op add_ = runtime_.op("t.add");
  Tensor x_ = counting({100, 100});
  Tensor out_ = counting({100, 100});
};

TEST_F(HeapUse, IsNoneWithTheOutputGiven) {
  EXPECT_EQ(allocations_in([&] { add_.call_into({x_, x_, 0}, {out_}); }), 0);
  PreparedCall prepared = add_.prepare({x_, x_}, {out_});
  EXPECT_EQ(allocations_in([&] { prepared.run(); }), 0);
}

TEST_F(HeapUse, IsNoneForDefaultsAndHiddenCopies) {
  const Tensor transposed = x_.as_strided({100, 100}, {1, 100});
  const Tensor row = counting({100});
  EXPECT_EQ(allocations_in([&] { add_.call_into({transposed, row}, {out_}); }), 0);
}

TEST_F(HeapUse, IsNoneForShapesThatWereNeverSeen) {
  std::vector<std::pair<Tensor, Tensor>> cases;
  for (int64_t size = 1; size <= 100; ++size)
    cases.emplace_back(counting({size}), counting({size}));
  auto next = cases.begin();
  const auto call_with_half = [&] {
    for (const auto end = next + 50; next != end; ++next) {
      add_.call_into({next->first, next->first}, {next->second});
    }
  };
  EXPECT_EQ(allocations_in(call_with_half), 0);
}

TEST_F(HeapUse, IsOneRecordForANewOutputWhoseMemoryIsCached) {
  const auto add = runtime_.op<Tensor(const Tensor&, const Tensor&)>("t.add");
  EXPECT_EQ(allocations_in([&] { add(x_, x_); }), 1);
}

}  // namespace
}  // namespace opdock::test
