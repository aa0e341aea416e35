#include "hosts/check/call/python_reference.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <boost/json/value_to.hpp>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <memory>

#include "core/schema/literal.h"
#include "hosts/command/runtime/json.h"

namespace opdock::checker {
namespace {

namespace json = boost::json;

constexpr const char* socket_variable = "OPDOCK_REFERENCE_SOCKET";

// A string would be taken for a `str` attribute.
json::value marked_number(std::string_view number) { return json::object{{"number", number}}; }

std::string make_request(const OpUnderTest& op, const Call& call, double seconds) {
  std::string elements;
  const auto array_json = [&](const Array& given) {
    const bool is_bfloat16 = given.dtype == dtype_of<BFloat16>();
    const Array array = given.as(is_bfloat16 ? dtype_of<float>() : given.dtype).dense();
    elements.append(array.bytes.begin(), array.bytes.end());
    return json::object{{"dtype", text(array.dtype)},
                        {"shape", json::array(array.shape.begin(), array.shape.end())}};
  };
  const BoxedCall boxed(op, call);
  json::object args;
  for (size_t i = 0; i < call.size(); ++i) {
    const OpdockArgInfo& info = op.arg(i);
    json::value& arg = args[info.name];
    if (info.type != OPDOCK_VALUE_TENSOR) {
      arg = cli::attribute_json(call[i].literal.empty() ? info.default_value : boxed.values()[i],
                                marked_number);
    } else if (cli::has_flag(info, OPDOCK_ARG_LIST)) {
      arg = cli::array_json(call[i].tensors, array_json);
    } else if (!call[i].tensors.empty()) {
      arg = array_json(call[i].tensors[0]);
    }
  }
  const json::object header{{"op", op.python_reference->op},
                            {"args", args},
                            {"outputs", op.info->output_count},
                            {"seconds", seconds}};
  return json::serialize(header) + '\n' + elements;
}

// Each request has a connection of its own, so a child that dies leaves nothing half said.
std::string send_request(std::string_view request) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const char* path = std::getenv(socket_variable);
  std::string_view(path != nullptr ? path : "").copy(address.sun_path, sizeof address.sun_path - 1);
  int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const std::unique_ptr<int, void (*)(const int*)> closer(&connection,
                                                          [](const int* fd) { close(*fd); });
  const auto checked = [](ssize_t result) {
    require(result >= 0, "can't reach Python: ", std::strerror(errno));
    return result;
  };
  checked(connect(connection, reinterpret_cast<const sockaddr*>(&address), sizeof address));
  while (!request.empty()) {
    request.remove_prefix(
        checked(::send(connection, request.data(), request.size(), MSG_NOSIGNAL)));
  }
  shutdown(connection, SHUT_WR);
  std::string reply;
  char block[1 << 16];
  while (const ssize_t size = checked(read(connection, block, sizeof block))) {
    reply.append(block, size);
  }
  return reply;
}

struct PythonReply {
  json::object header;
  std::string elements;
};

PythonReply ask_python(const OpUnderTest& op, const Call& call, double seconds) {
  const std::string reply = send_request(make_request(op, call, seconds));
  const size_t end = reply.find('\n');
  require(end != std::string::npos, "Python has ended without an answer");
  json::object header = json::parse(reply.substr(0, end)).as_object();
  if (const json::value* error = header.if_contains("error")) {
    fail(ErrorCode::failed, "the reference raises ", error->as_string().c_str());
  }
  return {std::move(header), reply.substr(end + 1)};
}

}  // namespace

void start_python_references(const std::vector<cli::Reference>& references, char** argv) {
  if (references.empty() || std::getenv(socket_variable) != nullptr) return;
  namespace fs = std::filesystem;
  const fs::path program = fs::canonical("/proc/self/exe");
  const fs::path prefix = program.parent_path().parent_path().parent_path();
  // A wheel has the installation inside the package, and any other has the package in python/.
  fs::path script = prefix / "_reference.py";
  if (!fs::exists(script)) script = prefix / "python/opdock/_reference.py";
  require(fs::exists(script), "--reference needs opdock's Python package, which is not in ",
          prefix.string());
  const char* chosen = std::getenv("OPDOCK_PYTHON");
  std::vector<const char*> words{chosen != nullptr ? chosen : "python3", script.c_str()};
  for (const cli::Reference& reference : references) {
    words.insert(words.end(), {reference.op.c_str(), reference.function.c_str()});
  }
  words.insert(words.end(), {"--", program.c_str()});
  for (char** word = argv + 1; *word != nullptr; ++word) words.push_back(*word);
  words.push_back(nullptr);
  execvp(words[0], const_cast<char**>(words.data()));
  fail(ErrorCode::not_found, "can't run ", words[0], " for --reference: ", std::strerror(errno),
       "; set OPDOCK_PYTHON to a Python that has NumPy");
}

ReferenceResults call_python_reference(const OpUnderTest& op, const Call& call) {
  const auto [header, elements] = ask_python(op, call, 0);
  ReferenceResults reply{{}, header.at("leaves_range").as_bool()};
  const char* next = elements.data();
  for (const json::value& output : header.at("outputs").as_array()) {
    Arrays& arrays = reply.results.emplace_back();
    for (const json::value& item : output.as_array()) {
      core::Scanner dtype(item.at("dtype").as_string(), "dtype");
      Array& array =
          arrays.emplace_back(core::parse_dtype(dtype), json::value_to<Sizes>(item.at("shape")));
      array.bytes.assign(next, next + array.numel() * array.dtype.size());
      next += array.bytes.size();
    }
  }
  return reply;
}

double time_python_reference(const OpUnderTest& op, const Call& call, double seconds) {
  return ask_python(op, call, seconds).header.at("seconds").to_number<double>();
}

}  // namespace opdock::checker
