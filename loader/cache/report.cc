#include "loader/cache/report.h"

#include <algorithm>
#include <boost/describe/class.hpp>
#include <boost/describe/enum.hpp>
#include <boost/json/monotonic_resource.hpp>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <boost/json/value_from.hpp>
#include <boost/json/value_to.hpp>
#include <charconv>
#include <tuple>

// Boost.JSON writes each of these structs as an object with the listed members. It refuses to read
// an object that lacks one, unless the member is a std::optional.
namespace opdock::core {

BOOST_DESCRIBE_STRUCT(Signature, (), (params, arg_names))
BOOST_DESCRIBE_STRUCT(OpManifest, (),
                      (schema, properties, rule_function, infer_function, shard_function))
BOOST_DESCRIBE_STRUCT(KernelManifest, (),
                      (op, label, device_type, layout, priority, signature, predicate, needs_cpu))
BOOST_DESCRIBE_STRUCT(MappingManifest, (),
                      (dialect, type, op, inputs, outputs, attributes, attribute_tensors,
                       gradient_suffix))
BOOST_DESCRIBE_STRUCT(Manifest, (),
                      (name, version, name_space, abi_version, ops, kernels, mappings, device_types,
                       communicators))

}  // namespace opdock::core

namespace opdock::loader {

BOOST_DESCRIBE_ENUM(Verdict, accepted, no_entry, rejected, rejected_for_now, timed_out)
BOOST_DESCRIBE_STRUCT(Problem, (), (cause, remedy))
BOOST_DESCRIBE_STRUCT(Stamp, (), (device, inode, size, modified_ns, changed_ns))
BOOST_DESCRIBE_STRUCT(Library, (), (path, stamp, is_bundled))
BOOST_DESCRIBE_STRUCT(Report, (),
                      (verdict, problem, stamp, unsettled_digest, sha256, copy_digest, libraries,
                       manifest, output, starts_threads, has_thread_destructors, limit_ms, time))

namespace {

namespace json = boost::json;

// The conversion context that makes Boost.JSON use the four overloads below.
struct ReportFormat {};

// JSON must be UTF-8, but a path or a plugin's output may be any bytes. So strings are
// percent-encoded: "caf\xe9" is stored as "caf%e9".
void tag_invoke(json::value_from_tag, json::value& out, const std::string& bytes, ReportFormat) {
  json::string& encoded = out.emplace_string();
  for (const unsigned char byte : bytes) {
    constexpr const char* digits = "0123456789abcdef";
    if (byte == '%' || byte > 127) {
      encoded.push_back('%');
      encoded.push_back(digits[byte / 16]);
      encoded.push_back(digits[byte % 16]);
    } else {
      encoded.push_back(static_cast<char>(byte));
    }
  }
}

std::string tag_invoke(json::value_to_tag<std::string>, const json::value& in, ReportFormat) {
  std::string_view encoded = in.as_string();
  std::string bytes;
  for (size_t at = 0; (at = encoded.find('%')) != std::string_view::npos;) {
    const std::string_view digits = encoded.substr(at + 1, 2);
    unsigned char byte = 0;
    std::from_chars(digits.data(), digits.data() + digits.size(), byte, 16);
    bytes.append(encoded.substr(0, at)).push_back(static_cast<char>(byte));
    encoded.remove_prefix(at + 1 + digits.size());
  }
  bytes.append(encoded);
  // A plugin's texts are C strings, and a NUL would cut short any message that quotes one.
  std::erase(bytes, '\0');
  return bytes;
}

// Kernels' parameters are most of a report, so each is an array of six numbers. An object with six
// keys would be four times as long, and every start would parse it.
void tag_invoke(json::value_from_tag, json::value& out, const core::Parameter& param,
                ReportFormat) {
  out = {param.type,       param.flags,       param.dtype.code,
         param.dtype.bits, param.dtype.lanes, param.kind};
}

core::Parameter tag_invoke(json::value_to_tag<core::Parameter>, const json::value& in,
                           ReportFormat) {
  const auto [type, flags, code, bits, lanes, kind] =
      json::value_to<std::tuple<uint32_t, uint32_t, uint8_t, uint8_t, uint16_t, int32_t>>(in);
  return {type, flags, OpdockDType{code, bits, lanes}, kind};
}

// The text around the report's own object. The digest reveals damage that leaves the JSON valid. It
// covers the object's exact bytes, so it can be checked before anything is parsed.
std::string opening(std::string_view object) {
  return text(R"({"digest":")", digest(object), R"(","report":)");
}

constexpr std::string_view closing = "}\n";

}  // namespace

std::string to_json(const Report& report) {
  const std::string object = json::serialize(json::value_from(report, ReportFormat()));
  return text(opening(object), object, closing);
}

std::optional<Report> from_json(std::string_view line) try {
  static const size_t start = opening("").size();
  if (line.size() < start + closing.size() || !line.ends_with(closing)) return std::nullopt;
  const std::string_view object = line.substr(start, line.size() - start - closing.size());
  if (!line.starts_with(opening(object))) return std::nullopt;

  json::monotonic_resource arena;  // saves an allocation for each node of the parsed tree
  return json::value_to<Report>(json::parse(object, &arena), ReportFormat());
} catch (const boost::system::system_error&) {
  return std::nullopt;
}

bool libraries_are_unchanged(const Report& report) {
  return std::ranges::all_of(report.libraries, [](const Library& library) {
    return stamp_of(library.path) == library.stamp;
  });
}

}  // namespace opdock::loader
