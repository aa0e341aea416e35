#include "common/watchdog/watchdog.h"

#include <opdock/error.h>
#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace opdock::watchdog {

class Thread {
 public:
  // Never destroyed, as it watches the exit too.
  static Thread& started() {
    static auto* const thread = new Thread();
    return *thread;
  }

  void add(Watch* watch) {
    const std::scoped_lock lock(mutex_);
    watches_.push_back(watch);
  }

  void remove(Watch* watch) {
    const std::scoped_lock lock(mutex_);
    std::erase(watches_, watch);
  }

 private:
  Thread() { std::thread(&Thread::run, this).detach(); }

  [[noreturn]] void run() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    constexpr std::chrono::duration<double> period(0.25);
    while (true) {
      std::this_thread::sleep_for(period);
      const std::scoped_lock lock(mutex_);
      for (Watch* watch : watches_) {
        watch->look_(std::exchange(watch->is_new_, false) ? 0 : period.count());
      }
    }
  }

  std::mutex mutex_;
  std::vector<Watch*> watches_;
};

void end_process(const std::string& cause) {
  std::fprintf(stderr, "opdock: process %d ends the job: %s\n", getpid(), cause.c_str());
  std::_Exit(EXIT_FAILURE);
}

Watch::Watch(std::function<void(double)> look) : look_(std::move(look)) {
  Thread::started().add(this);
}

Watch::~Watch() { Thread::started().remove(this); }

Deadline::Deadline(const char* doing, double timeout)
    : doing_(doing), timeout_(timeout), watch_([this](double seconds) {
        waited_ += seconds;
        if (waited_ < timeout_) return;
        end_process(text(doing_, " has not ended within the time limit of ", timeout_,
                         " s; another rank may be dead or stopped"));
      }) {}

}  // namespace opdock::watchdog
