#include "core/schema/expression.h"

#include <algorithm>
#include <charconv>
#include <limits>

#include "core/base/error.h"
#include "core/schema/schema.h"
#include "core/schema/unknown_value.h"

namespace opdock::core {

class Expression::Parser {
 public:
  Parser(Scanner& scanner, std::span<const Argument> args, std::vector<Node>& nodes)
      : scanner_(scanner), args_(args), nodes_(nodes) {}

  int conditional() {
    const int condition = comparison();
    if (!scanner_.take("?")) return condition;
    const int if_true = conditional();
    scanner_.expect(":");
    return add({Kind::choose, condition, if_true, conditional()});
  }

 private:
  // Bounds the depth of recursion, here and in evaluate().
  static constexpr int most_terms = 128;

  int add(const Node& node) {
    nodes_.push_back(node);
    return static_cast<int>(nodes_.size()) - 1;
  }
  int constant(Value value) { return add({.kind = Kind::constant, .constant = value}); }

  int comparison() {
    const int left = shift();
    if (scanner_.take("<")) return add({Kind::less, left, shift()});
    if (scanner_.take(">")) return add({Kind::less, shift(), left});
    return left;
  }

  int shift() {
    const int left = sum();
    return scanner_.take("<<") ? add({Kind::shift, left, sum()}) : left;
  }

  int sum() {
    int left = product();
    while (true) {
      if (scanner_.take("+")) {
        left = add({Kind::add, left, product()});
      } else if (scanner_.take("-")) {
        left = add({Kind::subtract, left, product()});
      } else {
        return left;
      }
    }
  }

  int product() {
    int left = term();
    while (true) {
      if (scanner_.take("*")) {
        left = add({Kind::multiply, left, term()});
      } else if (scanner_.take("/")) {
        left = add({Kind::divide, left, term()});
      } else {
        return left;
      }
    }
  }

  int term() {
    require(++terms_ <= most_terms, "an expression has more than ", most_terms, " terms");
    if (scanner_.take("-")) return add({Kind::multiply, constant(-1), term()});
    if (scanner_.take("(")) {
      const int inner = conditional();
      scanner_.expect(")");
      return inner;
    }
    const std::string_view name = scanner_.take_name();
    if (name.empty()) return constant(number());
    if (name == "true" || name == "false") return constant(name == "true");
    if (name == "INT64_MAX") return constant(INT64_MAX);
    if (name == "INT64_MIN") return constant(INT64_MIN);
    if (name == "INFINITY") return constant(std::numeric_limits<double>::infinity());
    if (name == "NAN") return constant(std::numeric_limits<double>::quiet_NaN());
    return reference(name);
  }

  // 10, 10L, 0.5f, .5, 1e-5
  Value number() {
    const std::string_view ahead = scanner_.rest();
    int64_t integer = 0;
    double real = 0;
    const auto as_integer = std::from_chars(ahead.begin(), ahead.end(), integer);
    const auto as_real = std::from_chars(ahead.begin(), ahead.end(), real);
    const bool is_integer = as_integer.ptr == as_real.ptr;
    if ((is_integer ? as_integer : as_real).ec != std::errc()) {
      scanner_.fail_expecting("a number that fits 64 bits");
    }
    const auto digits = static_cast<size_t>(as_real.ptr - ahead.begin());
    scanner_.advance(std::min(ahead.find_first_not_of("fFlL", digits), ahead.size()));
    return is_integer ? Value(integer) : Value(real);
  }

  int reference(std::string_view name) {
    const int index = find_by_name(args_, name);
    require(index >= 0, name, args_.empty() ? " is not a number" : " is not an argument");
    const Type& type = *args_[index].type;
    if (type.is_list || type.value == OPDOCK_VALUE_INTS || type.value == OPDOCK_VALUE_FLOATS) {
      expect_member("size");
      return add({.kind = Kind::size, .argument = index});
    }
    if (!type.is_tensor()) {
      require(type.value <= OPDOCK_VALUE_FLOAT || type.value == OPDOCK_VALUE_SCALAR, name,
              " is not a number");
      return add({.kind = Kind::argument, .argument = index});
    }
    expect_member("dims");
    if (!scanner_.take("[")) {
      expect_member("size");
      return add({.kind = Kind::rank, .argument = index});
    }
    const int axis = conditional();
    scanner_.expect("]");
    return add({.kind = Kind::dim, .a = axis, .argument = index});
  }

  void expect_member(std::string_view name) {
    if (!(scanner_.take(".") && scanner_.take(name) && scanner_.take("(") && scanner_.take(")"))) {
      scanner_.fail_expecting(text('.', name, "()"));
    }
  }

  Scanner& scanner_;
  std::span<const Argument> args_;
  std::vector<Node>& nodes_;
  int terms_ = 0;
};

Expression Expression::parse(Scanner& scanner, std::span<const Argument> args) {
  Expression expression;
  Parser(scanner, args, expression.nodes_).conditional();
  return expression;
}

Value Expression::evaluate(const Node& node, Args args) const {
  const auto operand = [&](int index) { return Scalar(evaluate(nodes_[index], args)); };
  switch (node.kind) {
    case Kind::constant:
      return node.constant;
    case Kind::argument:
    case Kind::size:
    case Kind::rank:
    case Kind::dim:
      return read_argument(node, args);
    case Kind::choose:
      return operand(operand(node.a).to<bool>() ? node.b : node.c);
    default:
      return apply(node.kind, operand(node.a), operand(node.b));
  }
}

Value Expression::read_argument(const Node& node, Args args) const {
  const auto known = [](int64_t number) {
    if (number < 0) fail(ErrorCode::undecided, "it depends on a size that is not known yet");
    return number;
  };
  const OpdockValue& arg = args[node.argument];
  if (is_unknown(arg) && arg.type != OPDOCK_VALUE_INTS) {
    fail(ErrorCode::undecided, "it depends on an argument that is not known yet");
  }
  if (arg.type == OPDOCK_VALUE_NONE) {
    // An absent list of tensors is as good as an empty one.
    if (node.kind == Kind::size) return 0;
    fail(ErrorCode::undecided, "it depends on an argument that is absent");
  }
  switch (node.kind) {
    case Kind::size:
      if (arg.type == OPDOCK_VALUE_LIST) return arg.as.list.size;
      return arg.type == OPDOCK_VALUE_INTS ? arg.as.ints.size : arg.as.floats.size;
    case Kind::rank:
      return known(arg.as.meta->rank);
    case Kind::dim: {
      const auto axis = Scalar(evaluate(nodes_[node.a], args)).to<int64_t>();
      return known(arg.as.meta->dims[normalize_axis(axis, known(arg.as.meta->rank))]);
    }
    default:
      return arg;
  }
}

Value Expression::apply(Kind kind, Scalar a, Scalar b) {
  const bool is_real = a.is_float() || b.is_float();
  const auto [p, q] = std::pair(a.to<double>(), b.to<double>());
  const auto [x, y] = std::pair(a.to<int64_t>(), b.to<int64_t>());
  int64_t result = 0;
  bool overflows = false;
  switch (kind) {
    case Kind::add:
      if (is_real) return p + q;
      overflows = __builtin_add_overflow(x, y, &result);
      break;
    case Kind::subtract:
      if (is_real) return p - q;
      overflows = __builtin_sub_overflow(x, y, &result);
      break;
    case Kind::multiply:
      if (is_real) return p * q;
      overflows = __builtin_mul_overflow(x, y, &result);
      break;
    case Kind::divide:
      require(q != 0, "an expression divides by zero");
      if (is_real) return p / q;
      overflows = x == INT64_MIN && y == -1;
      result = overflows ? 0 : x / y;
      break;
    case Kind::shift:
      overflows = y < 0 || y > 62 || __builtin_mul_overflow(x, int64_t{1} << y, &result);
      break;
    default:
      return is_real ? p < q : x < y;
  }
  require(!overflows, "an expression overflows 64 bits");
  return result;
}

}  // namespace opdock::core
