#include "loader/probe/child_process.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <ctime>

#include "loader/probe/load_check.h"

namespace opdock::loader {
namespace {

constexpr size_t max_report_size = size_t{64} << 20;
constexpr size_t max_output_size = 300;

// "SIGSEGV (Segmentation fault)"
std::string describe_signal(int number) {
  const std::pair<int, const char*> names[] = {
      {SIGABRT, "SIGABRT"}, {SIGBUS, "SIGBUS"},   {SIGFPE, "SIGFPE"},   {SIGILL, "SIGILL"},
      {SIGKILL, "SIGKILL"}, {SIGSEGV, "SIGSEGV"}, {SIGTERM, "SIGTERM"}, {SIGTRAP, "SIGTRAP"}};
  std::string name = text("signal ", number);
  for (const auto& [known, known_name] : names) {
    if (known == number) name = known_name;
  }
  return text(name, " (", strsignal(number), ")");
}

// Whether the signal would recur in any run. SIGKILL may come from the out-of-memory killer, and
// SIGILL from an instruction that only this processor lacks.
bool is_plugins_fault(int signal) {
  return signal == SIGABRT || signal == SIGSEGV || signal == SIGFPE || signal == SIGTRAP;
}

const char* remedy_for(int signal) {
  if (signal == SIGBUS) return "check that no library that it needs is truncated";
  if (signal == SIGILL) return "build it for this processor, without -march=native";
  return signal == SIGKILL ? "check that there is enough memory" : "";
}

// The start of what the child has printed, as one line.
std::string read_output(int pipe) {
  std::string output(max_output_size, ' ');
  output.resize(std::max<ssize_t>(0, read(pipe, output.data(), output.size())));
  std::ranges::replace_if(output, [](unsigned char c) { return c < ' '; }, ' ');
  output.erase(output.find_last_not_of(' ') + 1);
  return output;
}

}  // namespace

struct ChildProcess::SharedReport {
  bool is_final;
  size_t size;
  char json[max_report_size];

  void write(const Report& report) { size = to_json(report).copy(json, sizeof json); }
};

void ChildProcess::Unmap::operator()(SharedReport* shared) const { munmap(shared, sizeof *shared); }

ChildProcess::ChildProcess(ProbeRequest request, const Cache& cache)
    : request_(std::move(request)) {
  void* memory = mmap(nullptr, sizeof(SharedReport), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw_errno();
  shared_.reset(static_cast<SharedReport*>(memory));

  // The pipe is read only after the child has ended. It is non-blocking, so output that overflows
  // it is lost and the child never waits.
  int ends[2];
  if (pipe2(ends, O_NONBLOCK | O_CLOEXEC) != 0) throw_errno();
  output_ = Descriptor(ends[0]);
  const Descriptor childs_end(ends[1]);

  pid_ = fork();
  if (pid_ < 0) throw_errno();
  if (pid_ == 0) run_child(cache, childs_end.get());
}

void ChildProcess::run_child(const Cache& cache, int output) {
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  dup2(STDOUT_FILENO, STDIN_FILENO);  // /dev/null, in place of the host's socket
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  std::setvbuf(stdout, nullptr, _IONBF, 0);

  const Checkpoint write = [this](const Report& report) { shared_->write(report); };
  write(check_load(request_, cache, write));
  shared_->is_final = true;
  _exit(0);
}

std::chrono::steady_clock::duration ChildProcess::age() const {
  return std::chrono::steady_clock::now() - start_;
}

std::optional<Report> ChildProcess::poll() {
  siginfo_t ended{};
  waitid(P_PID, pid_, &ended, WEXITED | WNOHANG | WNOWAIT);
  if (ended.si_pid == 0) {
    has_timed_out_ = age() > request_.limit;
    if (has_timed_out_) kill(pid_, SIGKILL);
    return std::nullopt;
  }
  kill(-pid_, SIGKILL);  // any processes that the plugin has started
  int status = 0;
  waitpid(pid_, &status, 0);
  return final_report(status);
}

Report ChildProcess::final_report(int status) const {
  const std::optional<Report> written =
      from_json({shared_->json, std::min(shared_->size, max_report_size)});
  Report report = written.value_or(Report{.problem = {"while it was being examined"}});
  report.output = read_output(output_.get());
  if (written && shared_->is_final) return report;

  std::string event = text("it exited with status ", WEXITSTATUS(status));
  if (has_timed_out_) {
    event = text("it timed out after ", request_.limit.count() / 1000.0, " s");
    report.verdict = Verdict::timed_out;
    report.problem.remedy = "if it is only slow, raise probe_seconds in the configuration file";
    report.limit_ms = request_.limit.count();
    report.time = std::time(nullptr);
  } else if (WIFSIGNALED(status)) {
    event = "it died of " + describe_signal(WTERMSIG(status));
    if (!is_plugins_fault(WTERMSIG(status))) {
      report.verdict = Verdict::rejected_for_now;
      report.problem.remedy = remedy_for(WTERMSIG(status));
    }
  }
  report.problem.cause = text(event, ' ', report.problem.cause);
  if (!report.output.empty()) report.problem.cause += text(", and printed \"", report.output, '"');
  report.manifest = {};
  return report;
}

}  // namespace opdock::loader
