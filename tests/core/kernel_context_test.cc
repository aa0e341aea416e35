#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <functional>
#include <latch>
#include <thread>

#include "tests/core/linked_plugin.h"

namespace opdock::test {
namespace {

// The op t.run calls a function of the test's, whose address comes as an attribute.
using Body = std::function<void(Context&)>;

Runtime make_runtime(const OpdockRuntimeOptions& options = {}) {
  return runtime_with(
      [](PluginBuilder& p) {
        p.op("run(int64_t body) -> Tensor")
            .rule("->")
            .out_dtype("bool")
            .kernel(+[](Context& ctx, int64_t body, Out<bool>) {
              (*reinterpret_cast<const Body*>(body))(ctx);
            });
        p.op("add(Tensor x, Tensor y) -> Tensor").rule("..., ... -> ...").kernel(add<float>);
      },
      options);
}

void run(const Runtime& runtime, const Body& body) {
  runtime.op("t.run")({reinterpret_cast<int64_t>(&body)});
}

// It ends only if that many threads are in the loop at once.
void meet(Context& ctx, int threads) {
  std::latch all(threads);
  ctx.parallel_for(threads, 1, [&](int64_t, int64_t) { all.arrive_and_wait(); });
}

TEST(ParallelFor, VisitsEachItemOnceInPiecesOfTheGrain) {
  run(make_runtime(), [](Context& ctx) {
    for (const int64_t count : {0, 1, 2, 7, 100, 100'003}) {
      for (const int64_t grain : {0, 1, 16, 1000}) {
        std::vector<char> visits(count);
        std::vector<std::atomic<bool>> is_busy(ctx.thread_count());
        ctx.parallel_for(count, grain, [&](int64_t begin, int64_t end, int worker) {
          EXPECT_FALSE(is_busy.at(worker).exchange(true));
          EXPECT_TRUE(end - begin >= grain || end == count);
          for (int64_t i = begin; i < end; ++i) ++visits[i];
          is_busy[worker] = false;
        });
        EXPECT_EQ(std::ranges::count(visits, 1), count);
      }
    }
  });
}

TEST(ParallelFor, RunsNestedLoopsInline) {
  run(make_runtime(), [](Context& ctx) {
    EXPECT_FALSE(ctx.in_parallel());
    ctx.parallel_for(8, 1, [&](int64_t, int64_t) {
      EXPECT_TRUE(ctx.in_parallel());
      ctx.parallel_for(100, 1, [&](int64_t begin, int64_t end) { EXPECT_EQ(end - begin, 100); });
    });
  });
}

TEST(ParallelFor, CarriesAWorkersExceptionBack) {
  const Runtime runtime = make_runtime();
  const Body body = [](Context& ctx) {
    std::latch all(3);
    ctx.parallel_for(3, 1, [&](int64_t, int64_t, int worker) {
      all.arrive_and_wait();
      require(worker == 0, "a worker failed");
    });
  };
  EXPECT_EQ(error_of([&] { run(runtime, body); }), "t.run: a worker failed");
}

TEST(ParallelFor, ServesManyCallersAtOnce) {
  const Runtime runtime = make_runtime();
  std::atomic<int64_t> total = 0;
  const Body body = [&](Context& ctx) {
    ctx.parallel_for(1000, 10, [&](int64_t begin, int64_t end) { total += end - begin; });
  };
  std::vector<std::jthread> callers;
  callers.reserve(4);
  while (callers.size() < 4) {
    callers.emplace_back([&] {
      for (int i = 0; i < 200; ++i) run(runtime, body);
    });
  }
  callers.clear();
  EXPECT_EQ(total, 4 * 200 * 1000);
}

#ifndef __SANITIZE_THREAD__  // ThreadSanitizer allows no threads in the child of a threaded
                             // process.
TEST(ParallelFor, HasThreadsAgainInAForkedChild) {
  const Runtime runtime = make_runtime();
  const Body body = [](Context& ctx) { meet(ctx, 3); };
  run(runtime, body);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    run(runtime, body);
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}
#endif

TEST(ParallelFor, HasAThreadForEachCpuOfTheAffinity) {
  std::jthread([] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    unsetenv("OPDOCK_NUM_THREADS");
    Runtime runtime(OpdockRuntimeOptions{sizeof(OpdockRuntimeOptions), OPDOCK_RUNTIME_ISOLATED});
    load(runtime, [](PluginBuilder& p) {
      p.op("threads() -> Tensor")
          .rule("->")
          .out_dtype("int32")
          .kernel(+[](Context& ctx, Out<int32_t> out) { *out.data() = ctx.thread_count(); });
    });
    EXPECT_THAT(values_of<int32_t>(runtime.op("t.threads")({}).tensor()), ElementsAre(1));
  }).join();
}

TEST(KernelContext, UsesTheHostsPoolAllocatorAndLog) {
  struct Host {
    int tasks = 0;
    int blocks = 0;
    int released = 0;
    std::string log;
  } host;
  const OpdockThreadPool pool{
      sizeof pool, &host, 5,
      [](void* user, int32_t count, void (*task)(void*, int32_t), void* loop) {
        for (int i = 0; i < count; ++i) task(loop, i);
        static_cast<Host*>(user)->tasks += count;
      }};
  const OpdockAllocator allocator{sizeof allocator, &host,
                                  [](void* user, size_t size) {
                                    ++static_cast<Host*>(user)->blocks;
                                    return operator new(size, std::align_val_t(64));
                                  },
                                  [](void* user, void* memory, size_t) {
                                    ++static_cast<Host*>(user)->released;
                                    operator delete(memory, std::align_val_t(64));
                                  }};
  const auto log = [](void* user, int32_t level, const char* message) {
    if (level == OPDOCK_LOG_WARNING) static_cast<Host*>(user)->log += message;
  };
  run(make_runtime({.thread_pool = &pool, .allocator = &allocator, .log = log, .log_user = &host}),
      [](Context& ctx) {
        ctx.parallel_for(100, 1, [](int64_t, int64_t) {});
        ctx.scratch<float>(100'000)[99'999] = 1;
        ctx.log(LogLevel::warning, "using ", ctx.thread_count(), " threads");
      });
  EXPECT_THAT(host, testing::FieldsAre(5, 2, 2, "t: using 5 threads"));
}

TEST(KernelContext, KeepsStateUntilTheRuntimeEnds) {
  using Counter = std::shared_ptr<int>;
  const Counter counter = std::make_shared<int>();
  {
    const Runtime runtime = make_runtime();
    run(runtime, [&](Context& ctx) { ctx.state<Counter>() = counter; });
    run(runtime, [&](Context& ctx) { EXPECT_EQ(ctx.state<Counter>(), counter); });
    run(make_runtime(), [&](Context& ctx) { EXPECT_EQ(ctx.state<Counter>(), nullptr); });
  }
  EXPECT_EQ(counter.use_count(), 1);
}

TEST(KernelContext, LendsExclusiveStateToOneCallAtATime) {
  const Runtime runtime = make_runtime();
  run(runtime, [&](Context& ctx) {
    ctx.exclusive_state<int>() = 1;
    EXPECT_EQ(ctx.exclusive_state<int>(), 1);
    run(runtime, [](Context& inner) { EXPECT_EQ(inner.exclusive_state<int>()++, 0); });
  });
  run(runtime, [](Context& ctx) { EXPECT_EQ(ctx.exclusive_state<int>(), 1); });
}

TEST(KernelContext, CallsOtherOps) {
  const Runtime runtime = make_runtime();
  const Tensor x = counting({2});
  run(runtime, [&](Context& ctx) { ctx.call("t.add", {ctx.call<float>("t.add", {x, x}), x}, x); });
  EXPECT_THAT(values_of(x), ElementsAre(3, 6));

  const Body forever = [&](Context&) { run(runtime, forever); };
  EXPECT_THAT(error_of([&] { run(runtime, forever); }), HasSubstr("nested more than 16 deep"));
}

TEST(KernelContext, RefusesWhatIsNotSafeInALoop) {
  const Body body = [](Context& ctx) {
    ctx.parallel_for(4, 1, [&](int64_t, int64_t) { ctx.scratch<float>(1); });
  };
  EXPECT_THAT(error_of([&] { run(make_runtime(), body); }), HasSubstr("within parallel_for"));
}

}  // namespace
}  // namespace opdock::test
