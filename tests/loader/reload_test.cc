// Reloads under load. `./dev test --sanitize tsan` runs this under ThreadSanitizer.
#include <gtest/gtest.h>
#include <malloc.h>
#include <opdock/host.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>
#include <vector>

namespace opdock {
namespace {

namespace fs = std::filesystem;

std::string read(const fs::path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path).rdbuf();
  return bytes.str();
}

int call(const Op& op) {
  float x = 0;
  return static_cast<int>(*op({from_blob(&x, {1})}).tensor().data<float>());
}

struct Footprint {
  ptrdiff_t descriptors = std::distance(fs::directory_iterator("/proc/self/fd"), {});
  int64_t heap_bytes = mallinfo().uordblks;
  int mapped_copies = 0;

  Footprint() {
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      mapped_copies +=
          line.find("marker.so") != std::string::npos && line.find("r-xp") != std::string::npos;
    }
  }
};

class Reload : public testing::Test {
 protected:
  void SetUp() override {
    std::string folder = testing::TempDir() + "opdock-XXXXXX";
    ASSERT_NE(mkdtemp(folder.data()), nullptr);
    folder_ = folder;
    setenv("XDG_CACHE_HOME", folder.c_str(), 1);
  }
  void TearDown() override { fs::remove_all(folder_); }

  Runtime start() const {
    const char* directory = folder_.c_str();
    return Runtime({.struct_size = sizeof(OpdockRuntimeOptions),
                    .flags = OPDOCK_RUNTIME_ISOLATED,
                    .directories = &directory,
                    .directory_count = 1});
  }

  // A build whose op gives `value`: by rename, or over the old bytes as `cp` does it.
  void install(int value, bool in_place) {
    const std::string digits = std::to_string(1'000'000 + value).substr(1);
    plugin_.replace(plugin_.find("value=") + 6, digits.size(), digits);
    const fs::path file = folder_ / "marker.so";
    const fs::path written = in_place ? file : folder_ / "draft";
    std::ofstream(written) << plugin_;
    fs::permissions(written, fs::perms::owner_all);
    fs::rename(written, file);
  }

  fs::path folder_;
  std::string plugin_ = read(MARKER_PLUGIN);
};

// Threads that call an op without a pause, and count the results that are not from a version that
// was in force at some time during the call.
class Callers {
 public:
  std::atomic<int> oldest;
  std::atomic<int> newest;
  std::atomic<int> calls = 0;
  std::atomic<int> wrong = 0;

  Callers(const Op& op, int count, int first, int last) : oldest(first), newest(last) {
    while (std::ssize(threads_) < count) {
      threads_.emplace_back([this, op](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
          const int least = oldest;
          const int value = call(op);
          wrong += value < least || value > newest;
          ++calls;
        }
      });
    }
  }

  void wait_for_calls(int count) const {
    for (const int goal = calls + count; calls < goal;) usleep(100);
  }
  void stop() { threads_.clear(); }

 private:
  std::vector<std::jthread> threads_;
};

TEST_F(Reload, AThousandVersionsServeEightThreadsAndLeaveNothingBehind) {
  install(0, false);
  Runtime runtime = start();
  const Op op = runtime.op("good.value");

  const auto footprint_after = [&](int first, int last) {
    Callers callers(op, 8, first - 1, first - 1);
    for (int version = first; version <= last; ++version) {
      callers.newest = version;
      install(version, version % 2 == 0);
      runtime.reload();
      callers.oldest = version;
      callers.wait_for_calls(1);
    }
    callers.stop();
    EXPECT_EQ(callers.wrong, 0);
    EXPECT_EQ(call(op), last);
    runtime.reload();
    return Footprint();
  };
  const Footprint early = footprint_after(1, 100);
  const Footprint late = footprint_after(101, 1000);

  EXPECT_EQ(late.mapped_copies, 1);
  EXPECT_EQ(late.descriptors, early.descriptors);
  EXPECT_LT(late.heap_bytes - early.heap_bytes, 900 * 100) << "100 bytes for each reload";
}

TEST_F(Reload, AChildForkedAmidCallsAndReloadsCanCallAndReload) {
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
  GTEST_SKIP() << "a sanitizer's own locks stay held in the child of a process with threads";
#endif
  install(1, false);
  Runtime runtime = start();
  const Op op = runtime.op("good.value");
  Callers callers(op, 4, 1, 2);
  const std::jthread reloader([&](const std::stop_token& stop) {
    for (int turn = 0; !stop.stop_requested(); ++turn) {
      install(1 + turn % 2, false);
      runtime.reload();
      callers.wait_for_calls(1);
    }
  });

  for (int i = 0; i < 20; ++i) {
    callers.wait_for_calls(4);
    const pid_t child = fork();
    if (child == 0) {
      const int before = call(op);
      runtime.reload();
      const int after = call(op);
      _exit((before == 1 || before == 2) && (after == 1 || after == 2) ? 0 : 1);
    }
    int status = -1;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
  }
  EXPECT_EQ(callers.wrong, 0);
}

}  // namespace
}  // namespace opdock
