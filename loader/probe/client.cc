#include "loader/probe/client.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <boost/scope/defer.hpp>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <optional>
#include <system_error>

#include "core/base/fork_safety.h"

namespace opdock::loader {
namespace {

using std::chrono::milliseconds;
using std::chrono::steady_clock;

// The probe enforces the time limits itself. If it is silent for this much longer than the longest
// limit, the host takes the probe itself to be stuck.
constexpr std::chrono::seconds grace_period(30);

// If the host has closed a standard stream, what it writes there must not reach our socket.
Descriptor above_standard_streams(const Descriptor& descriptor) {
  return Descriptor(fcntl(descriptor.get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
}

// posix_spawn, unlike fork, copies none of the host's memory and runs none of its handlers. The
// probe gets default signals, and a session of its own, away from the host's terminal.
pid_t spawn(std::vector<std::string> arguments, int input) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSID);

  std::vector<char*> argv(arguments.size() + 1);
  std::ranges::transform(arguments, argv.begin(), [](std::string& word) { return word.data(); });
  pid_t pid = 0;
  const int error = posix_spawn(&pid, argv[0], &actions, &attributes, argv.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::system_error(error, std::generic_category());
  return pid;
}

// A running opdock-probe. Its exit status is never used, because a host that ignores SIGCHLD or
// reaps all children would take it away.
class ProbeProcess {
 public:
  ProbeProcess(const std::string& program, const CacheSettings& cache) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) throw_errno();
    const Descriptor ours(ends[0]);
    const Descriptor theirs(ends[1]);
    socket_ = above_standard_streams(ours);
    pid_ = spawn({program, cache.directory, text(cache.size_limit)},
                 above_standard_streams(theirs).get());
  }

  ProbeProcess(const ProbeProcess&) = delete;
  ProbeProcess& operator=(const ProbeProcess&) = delete;

  ~ProbeProcess() {
    // The host may have reaped the probe, and another process may then have its ID. So kill it only
    // if waitpid shows that it is still our running child.
    if (!has_ended_ && waitpid(pid_, nullptr, WNOHANG) == 0) kill(pid_, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
  }

  void send_all(std::string_view bytes) {
    while (!bytes.empty()) {
      const ssize_t count =
          TEMP_FAILURE_RETRY(send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL));
      if (count < 0) throw_errno();
      bytes.remove_prefix(count);
    }
    shutdown(socket_.get(), SHUT_WR);
  }

  // The next line with its newline, or "" once the probe has closed the socket.
  std::string read_line(milliseconds timeout) {
    const auto deadline = steady_clock::now() + timeout;
    size_t end = received_.find('\n');
    while (end == std::string::npos && !has_ended_) {
      wait_until_readable(deadline);
      const size_t known = received_.size();
      char bytes[4096];
      const ssize_t count = TEMP_FAILURE_RETRY(read(socket_.get(), bytes, sizeof bytes));
      if (count < 0) throw_errno();
      has_ended_ = count == 0;
      end = received_.append(bytes, count).find('\n', known);
    }
    if (end == std::string::npos) return {};
    std::string line = received_.substr(0, end + 1);
    received_.erase(0, end + 1);
    return line;
  }

 private:
  void wait_until_readable(steady_clock::time_point deadline) const {
    pollfd watched{.fd = socket_.get(), .events = POLLIN};
    const auto left = [&] {
      return std::max<int>(0, duration_cast<milliseconds>(deadline - steady_clock::now()).count());
    };
    const int ready = TEMP_FAILURE_RETRY(poll(&watched, 1, left()));
    if (ready < 0) throw_errno();
    if (ready == 0) throw std::system_error(ETIMEDOUT, std::generic_category());
  }

  Descriptor socket_;
  pid_t pid_ = 0;
  std::string received_;
  bool has_ended_ = false;
};

}  // namespace

std::vector<Report> probe(const std::string& program, const CacheSettings& cache,
                          std::span<const ProbeRequest> requests) {
  std::string message;
  milliseconds longest(0);
  for (const ProbeRequest& request : requests) {
    message += text(request.limit.count(), ' ', request.sha256, ' ', request.path, '\0');
    longest = std::max(longest, request.limit);
  }

  std::vector<std::string> lines;
  std::string failure = "it gave no answer";
  try {
    // The probe starts under the mutex. Otherwise another thread's fork could copy the probe's end
    // of the socket, and that child would keep the socket from closing.
    std::optional<ProbeProcess> process(std::in_place, program, cache);
    core::loading_mutex().unlock();
    const boost::scope::defer_guard relock([&] {
      process.reset();
      core::loading_mutex().lock();
    });
    process->send_all(message);
    for (std::string line; !(line = process->read_line(longest + grace_period)).empty();) {
      lines.push_back(std::move(line));
    }
  } catch (const std::system_error& error) {
    failure = error.code().message();
  }

  std::vector<std::optional<Report>> answers(requests.size());
  for (const std::string& line : lines) {
    const size_t index = std::strtoul(line.c_str(), nullptr, 10);
    if (index < answers.size()) answers[index] = from_json(line.substr(line.find(' ') + 1));
  }

  const Report unanswered{.problem = {text("it can't be probed with ", program, ": ", failure),
                                      "check that opdock's installation is whole"}};
  std::vector<Report> reports;
  reports.reserve(answers.size());
  for (auto& answer : answers) reports.push_back(std::move(answer).value_or(unanswered));
  return reports;
}

}  // namespace opdock::loader
