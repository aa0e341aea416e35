#include "hosts/cli/summary.h"

#include <algorithm>
#include <charconv>
#include <cmath>

namespace opdock::cli {
namespace {

constexpr size_t shown_elements = 12;

// With the fewest digits that read back as the same value.
template <class T>
std::string exact_text(T value) {
  if constexpr (std::is_same_v<T, bool>) {
    return value ? "true" : "false";
  } else if constexpr (is_complex<T>) {
    const std::string imaginary = exact_text(value.imag());
    return text(exact_text(value.real()), imaginary[0] == '-' ? "" : "+", imaginary, 'j');
  } else {
    char digits[32];
    return {digits, std::to_chars(digits, std::end(digits), static_cast<Wide<T>>(value)).ptr};
  }
}

// NaNs are counted, and left out of the rest.
template <class T>
std::string statistics(Span<const T> elements) {
  Wide<T> least{};
  Wide<T> most{};
  long double sum = 0;
  size_t count = 0;
  for (const Wide<T> value : elements) {
    if (std::isnan(value)) continue;
    least = count == 0 ? value : std::min(least, value);
    most = count == 0 ? value : std::max(most, value);
    sum += value;
    ++count;
  }
  std::string out;
  if (count > 0) {
    out = text(", min ", exact_text(least), ", max ", exact_text(most), ", mean ", sum / count);
  }
  if (count < elements.size()) out += text(", ", elements.size() - count, " NaN");
  return out;
}

template <class T>
std::string describe(Span<const T> elements) {
  std::string out;
  if constexpr (std::is_same_v<T, bool>) {
    out = text(", ", std::ranges::count(elements, true), " true");
  } else if constexpr (!is_complex<T>) {
    if (elements.size() > 1) out = statistics(elements);
  }
  out += "\n ";
  for (size_t i = 0; i < std::min(elements.size(), shown_elements); ++i) {
    out += text(' ', exact_text(elements[i]));
  }
  return elements.size() > shown_elements ? out + " ..." : out;
}

}  // namespace

std::string summarize(const Tensor& tensor) {
  std::string out = text(tensor.dtype(), ' ', tensor.shape());
  if (const auto count = static_cast<size_t>(tensor.numel()); count > 0) {
    AllTypes::visit(tensor.dtype(), [&]<class T>(T /*type*/) {
      out += describe(Span<const T>(tensor.data<const T>(), count));
    });
  }
  return out + '\n';
}

}  // namespace opdock::cli
