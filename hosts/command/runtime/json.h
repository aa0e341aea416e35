// Values for Boost.JSON, from text that may be malformed, from attributes and from ranges.
#pragma once

#include <opdock/abi.h>

#include <boost/json/value.hpp>
#include <string_view>

namespace opdock::cli {

// Bytes that are not UTF-8 become U+FFFD.
boost::json::value string_json(std::string_view bytes);

// An attribute, or null for none. JSON has no infinity or NaN, so `spell` gives what stands for
// such a number, from its text: "inf", "-inf" or "nan".
boost::json::value attribute_json(const OpdockValue& value,
                                  boost::json::value (*spell)(std::string_view number));

template <class Range, class Convert>
boost::json::array array_json(const Range& items, const Convert& convert) {
  boost::json::array array;
  for (const auto& item : items) array.emplace_back(convert(item));
  return array;
}

}  // namespace opdock::cli
