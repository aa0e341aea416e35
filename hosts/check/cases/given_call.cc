#include "hosts/check/cases/given_call.h"

#include <cctype>

#include "core/base/error.h"
#include "hosts/command/runtime/tensor_files.h"
#include "hosts/command/runtime/words.h"

namespace opdock::checker {

GivenCall::GivenCall(const Runtime& runtime, const OpUnderTest& op,
                     const std::vector<std::string>& words) {
  std::string example;
  for (const std::string& word : words) {
    const auto [name, value] = cli::split_assignment(word).value_or(cli::Assignment());
    const int arg = core::find_by_name(op.schema.args, name);
    const bool is_described = value.find('[') != value.npos && !cli::names_tensor_files(value);
    if (arg < 0 || op.arg(arg).type != OPDOCK_VALUE_TENSOR || !is_described) {
      plain_words_.push_back(word);
      continue;
    }
    const bool needs_braces = cli::has_flag(op.arg(arg), OPDOCK_ARG_LIST) && value[0] != '{';
    example += text(example.empty() ? "" : ", ", name, needs_braces ? "={" : "=");
    for (const char c : value) {
      const bool lacks_dtype =
          c == '[' && std::isalnum(static_cast<unsigned char>(example.back())) == 0;
      has_open_dtype_ |= lacks_dtype;
      example += text(lacks_dtype ? "float32" : "", c);
    }
    if (needs_braces) example += '}';
  }
  call_ = core::with_subject(op.name, [&] { return parse_call(op, example); });

  const Span<const Value> values = arguments_.emplace(*op.info, plain_words_).values();
  const Results tensors = to_results(runtime, values);
  for (size_t i = 0; i < call_.size(); ++i) {
    if (op.arg(i).type != OPDOCK_VALUE_TENSOR) {
      call_[i].literal = format_literal(values[i]);
    } else if (!tensors[i].empty()) {
      call_[i].tensors = tensors[i];
    }
  }
}

}  // namespace opdock::checker
