#include "hosts/check/sandbox/schedule.h"

#include <opdock/c_api.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <ctime>
#include <numeric>
#include <utility>

#include "hosts/check/sandbox/interleaving.h"

namespace opdock::checker {
namespace {

constinit thread_local bool is_in_body = false;

// While it lives, a timer stops this thread a few times, and lets the others run.
class Interruptions {
 public:
  explicit Interruptions(PreemptingBarrier& barrier) : barrier_(barrier) {
    struct sigaction action{};
    action.sa_handler = interrupt;
    action.sa_flags = SA_RESTART;
    sigaction(SIGRTMAX, &action, nullptr);
    sigevent event{};
    event.sigev_notify = SIGEV_THREAD_ID;
    event.sigev_signo = SIGRTMAX;
    event._sigev_un._tid = static_cast<pid_t>(syscall(SYS_gettid));
    if (timer_create(CLOCK_MONOTONIC, &event, &timer_) != 0) return;
    current = this;
    arm();
  }
  Interruptions(const Interruptions&) = delete;
  Interruptions& operator=(const Interruptions&) = delete;
  ~Interruptions() {
    if (current.exchange(nullptr) != nullptr) timer_delete(timer_);
  }

 private:
  static void interrupt(int /*signal*/) {
    Interruptions* self = current;
    if (self == nullptr) return;
    const int saved = errno;
    self->barrier_.let_another_run();
    self->arm();
    errno = saved;
  }

  // Each delay is longer than the last, so some interruptions fall within the work, whether it is
  // short or long.
  void arm() {
    if (delay_ns_ > 200'000) return;
    const itimerspec once{.it_value = {.tv_nsec = delay_ns_}};
    delay_ns_ += delay_ns_ / 2;
    timer_settime(timer_, 0, &once, nullptr);
  }

  static constinit inline thread_local std::atomic<Interruptions*> current = nullptr;
  PreemptingBarrier& barrier_;
  timer_t timer_{};
  long delay_ns_ = 6'000;
};

}  // namespace

OpdockError* Schedule::run(int64_t count, int64_t grain, OpdockLoopFn body, void* user) {
  const auto run_piece = [&](int64_t begin, int64_t end, int worker) {
    const bool was_in_body = std::exchange(is_in_body, true);
    OpdockError* error = body(user, begin, end, worker);
    is_in_body = was_in_body;
    return error;
  };
  grain = std::max<int64_t>(grain, 1);
  if (count <= 0) return nullptr;
  if (count <= grain || is_in_body) return run_piece(0, count, 0);
  could_split_ = true;
  if (threads_ == 1) return run_piece(0, count, 0);

  // Many pieces give a race many chances. As with the host, they are cut at multiples of the grain.
  const bool is_concurrent = concurrent_loops_-- > 0;
  const int64_t grains = (count - 1) / grain + 1;
  const int64_t wanted = is_concurrent ? 8192 : 2 + random_.below(4 * threads_);
  const int64_t size = grain * ((grains - 1) / wanted + 1);
  std::vector<int64_t> order((count - 1) / size + 1);
  std::iota(order.rbegin(), order.rend(), 0);
  for (size_t i = 2; i < order.size(); ++i) std::swap(order[i], order[random_.below(i + 1)]);

  std::atomic<OpdockError*> first_error = nullptr;
  const auto run_nth_piece = [&](size_t piece, int worker) {
    const int64_t begin = order[piece] * size;
    // A pool's threads don't inherit a mode that the kernel has set for itself.
    const FloatMode own_mode;
    pool_mode_.apply();
    OpdockError* error = run_piece(begin, begin + std::min(size, count - begin), worker);
    const std::optional<Fault> fault = pool_mode_.restore("a thread of parallel_for");
    if (fault && !has_fault_.test_and_set()) fault_ = fault;
    own_mode.apply();
    OpdockError* none = nullptr;
    if (error != nullptr && !first_error.compare_exchange_strong(none, error)) {
      opdock_error_release(error);
    }
  };
  if (is_concurrent) {
    const size_t done = run_in_pairs(order.size(), run_nth_piece);
    PreemptingBarrier barrier(threads_);
    run_on_threads(threads_, [&](int worker) {
      barrier.arrive_and_run([&] {
        for (size_t piece = done + worker; piece < order.size(); piece += threads_)
          run_nth_piece(piece, worker);
      });
    });
  } else {
    for (size_t piece = 0; piece < order.size(); ++piece) {
      run_nth_piece(piece, piece == 0 ? threads_ - 1 : static_cast<int>(random_.below(threads_)));
    }
  }
  return first_error;
}

size_t Schedule::run_in_pairs(size_t pieces, const RunPiece& run_nth_piece) const {
  size_t piece = 0;
  with_stack_edge([&](char* edge) {
    std::vector<Span<char>> places = written_;
    // A loop that the kernel starts from a thread of its own is on another stack.
    if (std::this_thread::get_id() == kernel_thread_) {
      places.emplace(places.begin(), edge, static_cast<size_t>(stack_edge_ - edge));
    }
    // Each region gets several pairs, because a piece may write to it only for some values.
    const size_t end = std::min<size_t>({pieces / 2, 4 * places.size(), 32}) * 2;
    for (bool is_free = true; is_free && piece < end; piece += 2) {
      is_free = interleave(
          places[piece / 2 % places.size()], [&] { run_nth_piece(piece, 0); },
          [&] { run_nth_piece(piece + 1, 1); });
    }
  });
  return piece;
}

bool is_in_loop_body() { return is_in_body; }

void run_on_threads(int count, const std::function<void(int)>& task) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) threads.emplace_back(task, i);
}

void PreemptingBarrier::arrive_and_run(const std::function<void()>& work) {
  for (--absent_; absent_ > 0;) std::this_thread::yield();
  {
    const Interruptions interruptions(*this);
    work();
  }
  --unfinished_;
  ++turns_;
}

// On a busy machine, one short sleep need not give the core to one of our threads.
void PreemptingBarrier::let_another_run() {
  const int own_turn = ++turns_;
  for (int naps = 0; naps < 20 && turns_ == own_turn && unfinished_ > 1; ++naps) {
    const timespec nap{.tv_nsec = 1000};  // the system rounds it up to about 50 microseconds
    nanosleep(&nap, nullptr);
  }
}

}  // namespace opdock::checker
