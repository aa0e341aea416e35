// A thread that ends the process when a library does not return in time. The launcher then ends the
// job, which is the only way out of a collective that can't be interrupted.
#pragma once

#include <functional>
#include <string>

namespace opdock::watchdog {

// Says why on stderr, and runs no exit handler: those would wait for the other ranks.
[[noreturn]] void end_process(const std::string& cause);

// While it lives, the thread calls `look` a few times a second, with the seconds since the last
// look. Those are counted and not read from a clock, so a job can be suspended for any time.
class Watch {
 public:
  explicit Watch(std::function<void(double seconds)> look);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch();

 private:
  friend class Thread;

  std::function<void(double)> look_;
  bool is_new_ = true;  // then less than a whole period has passed
};

// Ends the process unless it is destroyed in time.
class Deadline {
 public:
  Deadline(const char* doing, double timeout);

 private:
  const char* doing_;
  double timeout_;
  double waited_ = 0;
  Watch watch_;
};

}  // namespace opdock::watchdog
