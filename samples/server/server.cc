// Serves the op audio.gain on a Unix socket, from the plugins of a lock. Each request is one line:
//
//   call 1 2 3    gives "ok VERSION DIGEST 2 4 6", which names the build that served this call
//   reload        reads the lock again, and gives "ok" and what has changed
//
// A failure gives "error" and its cause. Calls go on while another connection reloads.
#include <opdock/host.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <iterator>
#include <sstream>
#include <thread>

namespace {

// An observer runs on the calling thread, and a call's own event comes after any nested ones.
thread_local std::string served_by;

void note_plugin(void* /*user*/, const OpdockEvent* event) {
  if (event->kind != OPDOCK_EVENT_CALL) return;
  served_by = opdock::text(event->plugin_version, ' ', event->plugin_digest);
}

std::string call(opdock::Runtime& runtime, std::istream& request) {
  const std::vector<float> x(std::istream_iterator<float>(request), {});
  opdock::require(request.eof(), "call takes numbers");
  const opdock::Tensor input = opdock::from_blob(x.data(), {static_cast<int64_t>(x.size())});
  const opdock::Tensor out = runtime.op("audio.gain")({input}).tensor();
  std::string reply = "ok " + served_by;
  for (int64_t i = 0; i < out.numel(); ++i) reply += opdock::text(' ', out.data<float>()[i]);
  return reply;
}

std::string reload(opdock::Runtime& runtime) {
  constexpr const char* changes[] = {"", "added", "replaced", "removed", "rejected"};
  std::string reply = "ok";
  for (const OpdockFileInfo* file : runtime.reload()) {
    reply += opdock::text(' ', changes[file->change], ' ', file->plugin, ' ', file->plugin_version);
  }
  return reply;
}

std::string answer(opdock::Runtime& runtime, const char* line) try {
  std::istringstream request(line);
  std::string verb;
  request >> verb;
  opdock::require(verb == "call" || verb == "reload", "a request is `call NUMBER...` or `reload`");
  return verb == "call" ? call(runtime, request) : reload(runtime);
} catch (const std::exception& error) {
  std::string reply = opdock::text("error ", error.what());
  std::replace(reply.begin(), reply.end(), '\n', ' ');
  return reply;
}

void serve(opdock::Runtime& runtime, int connection) {
  FILE* requests = fdopen(connection, "r");
  char* line = nullptr;
  for (size_t capacity = 0; getline(&line, &capacity, requests) > 0;) {
    dprintf(connection, "%s\n", answer(runtime, line).c_str());
  }
  std::free(line);
  std::fclose(requests);
}

int listen_at(const std::string& path) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  opdock::require(path.size() < sizeof address.sun_path, path, " is too long for a socket");
  path.copy(address.sun_path, path.size());
  const auto* name = reinterpret_cast<const sockaddr*>(&address);

  // A server that was killed leaves its socket behind, with nobody listening.
  const int client = socket(AF_UNIX, SOCK_STREAM, 0);
  const bool is_refused = connect(client, name, sizeof address) != 0 && errno == ECONNREFUSED;
  close(client);
  if (is_refused && std::filesystem::is_socket(path)) std::filesystem::remove(path);

  const int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (listener < 0 || bind(listener, name, sizeof address) != 0 ||
      listen(listener, SOMAXCONN) != 0) {
    opdock::fail(opdock::ErrorCode::failed, path, ": ", std::strerror(errno));
  }
  return listener;
}

}  // namespace

int main(int argc, char** argv) try {
  opdock::require(argc == 3 && *argv[1] != '\0', "usage: server LOCK SOCKET");
  OpdockRuntimeOptions options{sizeof options};
  options.lock = argv[1];
  opdock::Runtime runtime(options);  // throws if a file of the lock is missing or has changed
  const OpdockObserver observer{sizeof observer, nullptr, note_plugin};
  opdock::check(opdock_runtime_add_observer(runtime.raw(), &observer));

  std::signal(SIGPIPE, SIG_IGN);  // a client may leave before its reply
  const int listener = listen_at(argv[2]);
  std::puts("ready");
  std::fflush(stdout);
  while (true) {
    const int connection = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC);
    if (connection >= 0) std::thread(serve, std::ref(runtime), connection).detach();
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
