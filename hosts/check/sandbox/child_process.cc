#include "hosts/check/sandbox/child_process.h"

#include <fcntl.h>
#include <malloc.h>
#include <opdock/error.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <fstream>
#include <iostream>
#include <utility>

#include "hosts/check/sandbox/child_state.h"
#include "hosts/check/sandbox/guarded_memory.h"

namespace opdock::checker {
namespace {

int to_parent = -1;
// Takes the pipe's place if there is no child.
std::optional<std::string> unforked_records;

// Whether the access that raised the signal was a write. On other processors it is reported as a
// read, and only a changed margin reveals a write.
bool is_write([[maybe_unused]] const void* context) {
#ifdef __x86_64__
  return (static_cast<const ucontext_t*>(context)->uc_mcontext.gregs[REG_ERR] & 2) != 0;
#else
  return false;
#endif
}

void on_crash(int signal, siginfo_t* info, void* context) {
  static std::atomic_flag is_taken;
  while (is_taken.test_and_set()) pause();
  ChildState::Crash& crash = child_state().crash;
  crash = {signal, info->si_code, reinterpret_cast<uintptr_t>(info->si_addr), is_write(context)};
  if (const BufferInfo* buffer = signal == SIGSEGV ? buffer_near(crash.address) : nullptr) {
    crash.is_near_buffer = true;
    crash.buffer = *buffer;
  }
  child_state().backtrace.record(
      static_cast<const ucontext_t*>(context)->uc_mcontext.gregs[REG_RIP]);
  _exit(1);
}

void catch_crashes() {
  static char spare_stack[1 << 16];
  const stack_t stack{.ss_sp = spare_stack, .ss_size = sizeof spare_stack};
  sigaltstack(&stack, nullptr);
  struct sigaction action{};
  action.sa_sigaction = on_crash;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT})
    sigaction(signal, &action, nullptr);
}

// The last record says how the body has ended.
void run_to_the_end(const std::function<void()>& body) try {
  body();
  send({"end"});
} catch (const Fault& fault) {
  send({"fault", text(static_cast<int>(fault.kind)), fault.message, fault.expected, fault.actual});
} catch (const std::exception& error) {
  send({"error", error.what()});
}

[[noreturn]] void be_child(const std::function<void()>& body) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  // malloc keeps freed memory, because faulting in fresh pages would cost more than the kernels do.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  catch_crashes();
  run_to_the_end(body);
  std::fflush(nullptr);
  _exit(0);
}

// The time that the child has spent running or asleep, but not waiting for a busy machine.
class ChildClock {
 public:
  explicit ChildClock(pid_t child) : stat_file_(text("/proc/", child, "/stat")) {
    clock_getcpuclockid(child, &cpu_clock_);
  }

  // How much of the last `period` counts.
  double advance(double period) {
    timespec now{};
    clock_gettime(cpu_clock_, &now);
    const double used = static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) * 1e-9;
    const double step = used - std::exchange(cpu_seconds_, used);
    std::string stat;
    std::getline(std::ifstream(stat_file_), stat);
    return stat.find(") R ") != std::string::npos ? std::min(step, period) : period;
  }

 private:
  std::string stat_file_;
  clockid_t cpu_clock_ = CLOCK_MONOTONIC;
  double cpu_seconds_ = 0;
};

// Reads until the child has closed the pipe. Gives false if the child hangs first.
bool listen(pid_t child, int from_child, double time_limit, std::string& bytes) {
  constexpr int period_ms = 50;
  ChildClock clock(child);
  uint64_t call_count = child_state().call_count;
  for (double silent_seconds = 0; silent_seconds < time_limit;) {
    pollfd watched{from_child, POLLIN};
    if (poll(&watched, 1, period_ms) > 0) {
      char block[1 << 16];
      const ssize_t size = read(from_child, block, sizeof block);
      if (size == 0) return true;
      if (size > 0) bytes.append(block, size);
    } else if (!child_state().waits_for_python) {
      silent_seconds += clock.advance(period_ms / 1000.0);
    }
    if (const uint64_t latest = child_state().call_count;
        latest != std::exchange(call_count, latest))
      silent_seconds = 0;
  }
  return false;
}

// Each field follows its size, and a size of -1 ends a record.
std::vector<Record> parse_records(std::string_view bytes) {
  std::vector<Record> records(1);
  for (int64_t size = 0; bytes.size() >= sizeof size;) {
    std::memcpy(&size, bytes.data(), sizeof size);
    bytes.remove_prefix(sizeof size);
    if (size < 0) {
      records.emplace_back();
    } else {
      bytes.remove_prefix(records.back().emplace_back(bytes.substr(0, size)).size());
    }
  }
  records.pop_back();
  return records;
}

Fault describe_death(int status) {
  const ChildState::Crash& crash = child_state().crash;
  if (crash.is_near_buffer) return describe_access(crash.buffer, crash.address, crash.is_write);
  const int signal = crash.signal != 0 ? crash.signal : WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  if (signal == 0) {
    return {FaultKind::crash, text("it ends the process, with status ", WEXITSTATUS(status))};
  }
  const char* hint = "";
  if (signal == SIGFPE) hint = ", as an integer division by zero does";
  if (signal == SIGSEGV && crash.address < 4096) {
    hint = crash.code == SI_KERNEL ? ", as a wild or misaligned access does; a tensor is aligned "
                                     "only for its dtype"
                                   : " at a null pointer";
  }
  return {FaultKind::crash,
          text("it crashes with signal ", signal, " (", strsignal(signal), ')', hint)};
}

Outcome read_outcome(std::string_view bytes, bool has_ended, int status) {
  Outcome outcome{parse_records(bytes)};
  const Record last = outcome.records.empty() ? Record{""} : outcome.records.back();
  if (last[0] == "error") fail(ErrorCode::failed, last[1]);
  if (last[0] == "fault") {
    outcome.fault = {static_cast<FaultKind>(std::stoi(last[1])), last[2], last[3], last[4]};
  } else if (!has_ended) {
    outcome.fault = {FaultKind::hang, "it does not return within the time limit"};
  } else if (last[0] != "end") {
    outcome.fault = describe_death(status);
  }
  return outcome;
}

}  // namespace

void stop_forking() { unforked_records.emplace(); }
bool is_forking() { return !unforked_records; }

Outcome run_in_child(const std::function<void()>& body, double time_limit) {
  new (&child_state()) ChildState;
  std::cout.flush();
  if (unforked_records) {
    run_to_the_end(body);
    return read_outcome(std::exchange(*unforked_records, ""), true, 0);
  }
  Backtrace::prepare();
  int ends[2];
  require(pipe2(ends, O_CLOEXEC) == 0, "can't make a pipe: ", std::strerror(errno));
  const pid_t child = fork();
  if (child == 0) {
    to_parent = ends[1];
    be_child(body);
  }
  require(child > 0, "can't start a process: ", std::strerror(errno));
  close(ends[1]);
  std::string bytes;
  const bool has_ended = listen(child, ends[0], time_limit, bytes);
  close(ends[0]);
  if (!has_ended) kill(child, SIGKILL);
  int status = 0;
  waitpid(child, &status, 0);
  return read_outcome(bytes, has_ended, status);
}

void send(const Record& record) {
  std::string bytes;
  const auto append_size = [&](int64_t size) {
    bytes.append(reinterpret_cast<const char*>(&size), sizeof size);
  };
  for (const std::string& field : record) {
    append_size(std::ssize(field));
    bytes += field;
  }
  append_size(-1);
  if (unforked_records) {
    *unforked_records += bytes;
    return;
  }
  for (std::string_view rest = bytes; !rest.empty();) {
    const ssize_t size = write(to_parent, rest.data(), rest.size());
    if (size < 0 && errno != EINTR) _exit(1);
    rest.remove_prefix(std::max<ssize_t>(size, 0));
  }
}

}  // namespace opdock::checker
