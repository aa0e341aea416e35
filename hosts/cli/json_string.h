// Any bytes as a JSON string.
#pragma once

#include <boost/json/value.hpp>
#include <string_view>

namespace opdock::cli {

// Bytes that are not UTF-8 become U+FFFD.
boost::json::value string_json(std::string_view bytes);

}  // namespace opdock::cli
