// opdock-probe: checks plugin files for a host, each in a child process. client.h has the protocol.
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <system_error>

#include "core/base/usable_cpus.h"
#include "loader/base/words.h"
#include "loader/probe/child_process.h"

namespace opdock::loader {
namespace {

using namespace std::chrono_literals;

// Normally one child runs for each processor. A child that is older than this is assumed to be
// blocked and no longer counts, so that plugins which hang all reach their time limit together.
constexpr auto blocked_after = 50ms;
constexpr size_t max_children = 64;

// A plugin must not reach the host's files, nor keep the host's pipes from closing.
void close_inherited_descriptors() {
  std::vector<int> numbers;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", error)) {
    numbers.push_back(std::stoi(entry.path().filename()));
  }
  for (const int number : numbers) {
    if (number > STDERR_FILENO) close(number);
  }
}

std::vector<ProbeRequest> read_requests() {
  std::string input;
  char bytes[4096];
  for (ssize_t count = 0; (count = read(STDIN_FILENO, bytes, sizeof bytes)) > 0;) {
    input.append(bytes, count);
  }
  std::vector<ProbeRequest> requests;
  for (const std::string& item : split(input, {"\0", 1})) {
    const size_t digest = item.find(' ') + 1;
    const size_t path = item.find(' ', digest) + 1;
    requests.push_back(
        {item.substr(path), std::stoll(item) * 1ms, item.substr(digest, path - 1 - digest)});
  }
  return requests;
}

void answer(size_t index, const Report& report) {
  const std::string line = text(index, ' ', to_json(report));
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t count = send(STDIN_FILENO, rest.data(), rest.size(), 0);
    if (count < 0) throw_errno();
    rest.remove_prefix(count);
  }
}

void probe_all(const std::vector<ProbeRequest>& requests, const Cache& cache) {
  sigset_t child_ended;
  sigemptyset(&child_ended);
  sigaddset(&child_ended, SIGCHLD);
  sigprocmask(SIG_BLOCK, &child_ended, nullptr);

  const int processors = core::usable_cpus();
  std::map<size_t, ChildProcess> children;
  const auto has_room = [&] {
    const auto is_busy = [](const auto& child) { return child.second.age() < blocked_after; };
    return children.size() < max_children && std::ranges::count_if(children, is_busy) < processors;
  };

  for (size_t next = 0; next < requests.size() || !children.empty();) {
    for (; next < requests.size() && has_room(); ++next) {
      try {
        children.try_emplace(next, requests[next], cache);
      } catch (const std::system_error& error) {
        if (!children.empty()) break;  // try again when a running child has ended
        answer(next,
               {.problem = {"no process can be started to try it: " + error.code().message()}});
      }
    }
    const timespec tick{.tv_nsec = std::chrono::nanoseconds(blocked_after).count() / 2};
    sigtimedwait(&child_ended, nullptr, &tick);
    for (auto child = children.begin(); child != children.end();) {
      const std::optional<Report> report = child->second.poll();
      if (report) answer(child->first, *report);
      child = report ? children.erase(child) : std::next(child);
    }
  }
}

}  // namespace
}  // namespace opdock::loader

int main(int argc, char** argv) try {
  namespace loader = opdock::loader;
  if (argc != 3) {
    std::fputs("opdock starts this program itself. To check plugins, run `opdock doctor`.\n",
               stderr);
    return 2;
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core_dumps{};
  setrlimit(RLIMIT_CORE, &no_core_dumps);
  loader::close_inherited_descriptors();
  const loader::Cache cache({argv[1], std::strtoull(argv[2], nullptr, 10)});
  loader::probe_all(loader::read_requests(), cache);
  return 0;
} catch (const std::exception&) {
  return 1;  // the host rejects each file that got no answer
}
