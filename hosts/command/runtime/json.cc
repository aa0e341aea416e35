#include "hosts/command/runtime/json.h"

#include <opdock/value.h>

#include <boost/nowide/utf/utf.hpp>
#include <cmath>

namespace opdock::cli {

// Boost.JSON would pass bad UTF-8 on, and Boost's converters drop the good byte after a bad one.
boost::json::value string_json(std::string_view bytes) {
  namespace utf = boost::nowide::utf;
  boost::json::string valid;
  while (!bytes.empty()) {
    auto end = bytes.begin();
    const bool is_good = utf::is_valid_codepoint(utf::utf_traits<char>::decode(end, bytes.end()));
    const size_t size = is_good ? end - bytes.begin() : 1;
    valid.append(is_good ? bytes.substr(0, size) : "\uFFFD");
    bytes.remove_prefix(size);
  }
  return valid;
}

boost::json::value attribute_json(const OpdockValue& value,
                                  boost::json::value (*spell)(std::string_view number)) {
  const auto convert = [&](const Value& item) { return attribute_json(item, spell); };
  const auto& as = value.as;
  switch (value.type) {
    case OPDOCK_VALUE_BOOL:
      return as.integer != 0;
    case OPDOCK_VALUE_INT:
      return as.integer;
    case OPDOCK_VALUE_FLOAT:
      return std::isfinite(as.real) ? boost::json::value(as.real) : spell(text(as.real));
    case OPDOCK_VALUE_STRING:
      return string_json({as.string.data, as.string.size});
    case OPDOCK_VALUE_DTYPE:
      return DType(as.dtype) ? string_json(text(DType(as.dtype))) : nullptr;
    case OPDOCK_VALUE_DEVICE:
      return Device(as.device) ? string_json(text(Device(as.device))) : nullptr;
    case OPDOCK_VALUE_INTS:
      return boost::json::array(as.ints.data, as.ints.data + as.ints.size);
    case OPDOCK_VALUE_FLOATS:
      return array_json(Span<const double>(as.floats.data, as.floats.size), convert);
    case OPDOCK_VALUE_LIST:
      return array_json(Span<const OpdockValue>(as.list.data, as.list.size), convert);
    default:
      return nullptr;
  }
}

}  // namespace opdock::cli
