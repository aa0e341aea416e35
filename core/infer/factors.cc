#include "core/infer/factors.h"

#include <algorithm>

namespace opdock::core {
namespace {

// Calls visit(term, first axis, axis count) for each term of an operand of this rank.
template <class Visit>
void for_each_term(const Operand& operand, int rank, const Visit& visit) {
  int axis = 0;
  for (const Term& term : operand.terms) {
    const int count = term.kind == Term::Kind::ellipsis ? rank - operand.fixed_rank() : 1;
    visit(term, axis, count);
    axis += count;
  }
}

// A number says more than a symbol, and a symbol more than nothing.
bool says_more(int64_t a, int64_t b) {
  return b < 0 && (a >= 0 || (b == OPDOCK_DIM_UNKNOWN && a != OPDOCK_DIM_UNKNOWN));
}

}  // namespace

Factors::Factors(const Rule& rule, InferContext& context)
    : rule_(rule),
      context_(context),
      sizes_(context.arena.make_array<Size>(rule.factors.size())),
      run_(context.arena),
      products_(context.arena) {}

void Factors::match(const Operand& operand, const MetaTensor& tensor, TensorName name) {
  if (operand.is_unspecified) return;
  if (!tensor.has_rank()) return match_unranked(operand, tensor, name);
  if (tensor.rank < operand.fixed_rank() ||
      (tensor.rank > operand.fixed_rank() && !operand.has_ellipsis)) {
    fail(ErrorCode::invalid_argument, name, " (shape ", context_.named(tensor), ") has rank ",
         tensor.rank, ", but ", quoted_rule(), " needs ", operand.has_ellipsis ? "at least " : "",
         operand.fixed_rank());
  }
  for_each_term(operand, tensor.rank, [&](const Term& term, int axis, int count) {
    const Place place{name, &tensor, axis};
    if (term.kind == Term::Kind::ellipsis) return match_run(place, count);
    match_term(term, place);
    if (!term.broadcasts) return;
    // A diagonal never broadcasts.
    Size own{place.size(), true, true, place};
    for_each_term(operand, tensor.rank, [&](const Term& other, int other_axis, int) {
      if (other_axis <= axis || !other.broadcasts || other.factor != term.factor) return;
      bind(own, {name, &tensor, other_axis}, false, rule_.factors[term.factor].name);
    });
  });
  if (is_sealed_) solve_products();
}

void Factors::match_unranked(const Operand& operand, const MetaTensor& tensor, TensorName name) {
  if (is_sealed_) return;
  is_run_open_ |= operand.has_ellipsis;
  for (const Term& term : operand.terms) {
    if (term.kind == Term::Kind::factor) match_term(term, {name, &tensor});
  }
}

void Factors::match_term(const Term& term, const Place& place) {
  if (term.kind == Term::Kind::factor) {
    bind(sizes_[term.factor], place, term.broadcasts && !is_sealed_,
         rule_.factors[term.factor].name);
  } else if (term.kind == Term::Kind::product) {
    products_.push_back({&term, place});
  } else if (term.kind == Term::Kind::literal && context_.differ(place.size(), term.literal)) {
    fail(ErrorCode::invalid_argument, describe(place), ", but ", quoted_rule(), " needs ",
         term.literal);
  }
}

void Factors::match_run(const Place& first, int count) {
  const auto known = static_cast<int>(run_.size());
  if (is_sealed_ && (is_run_open_ ? count < known : count != known)) {
    fail(ErrorCode::invalid_argument, first.name, " (shape ", context_.named(*first.tensor),
         ") has ", count, " axes for the ... of ", quoted_rule(), ", where the inputs have ",
         known);
  }
  is_run_open_ &= !is_sealed_;
  for (int i = 0; i < count; ++i) {
    if (i >= known) run_.push_back({});
    bind(run_.items()[i], {first.name, first.tensor, first.axis + count - 1 - i}, !is_sealed_,
         "...");
  }
}

void Factors::bind(Size& size, const Place& place, bool broadcasts, std::string_view factor) {
  const int64_t value = place.size();
  if (!size.is_set) {
    size = {value, true, !broadcasts, place};
    return;
  }
  const bool may_give_way = broadcasts && !context_.differ(value, 1);
  const bool may_grow = !size.is_exact && !context_.differ(size.value, 1);
  if (!may_give_way && !may_grow && context_.differ(value, size.value)) {
    const std::string both = text(describe(place), ", but ", describe(size.source));
    if (factor == "...")
      fail(ErrorCode::invalid_argument, both, broadcasts ? "; they don't broadcast" : "");
    fail(ErrorCode::invalid_argument, both, "; both are ", factor, " in ", quoted_rule());
  }

  int64_t merged = size.value;
  if (may_give_way && may_grow) {
    merged = context_.apply(OPDOCK_DIM_BROADCAST, size.value, value);
  } else if (may_grow || (!may_give_way && says_more(value, size.value))) {
    merged = value;
  }
  if (merged != size.value) size.source = place;
  size.value = merged;
  size.is_exact |= !broadcasts;
}

void Factors::seal() {
  is_sealed_ = true;
  for (Size& size : run_.items()) {
    if (is_run_open_)
      size.value = context_.apply(OPDOCK_DIM_BROADCAST, size.value, OPDOCK_DIM_UNKNOWN);
    size.is_exact = true;
  }
  for (Size& size : sizes_) size.is_exact = true;
  solve_products();
}

void Factors::solve_products() {
  for (bool has_learned = true; has_learned;) {
    has_learned = false;
    for (const Product& product : products_.items()) has_learned |= solve(product);
  }
}

// Checks a product whose parts are all set, or sets the one that is not, and then gives true.
bool Factors::solve(const Product& product) {
  Size* missing = nullptr;
  int64_t others = 1;
  for (const Term& part : product.term->parts) {
    if (part.kind == Term::Kind::literal || sizes_[part.factor].is_set) {
      others = context_.apply(OPDOCK_DIM_MULTIPLY, others, size_of(part));
    } else if (std::exchange(missing, &sizes_[part.factor]) != nullptr) {
      return false;
    }
  }
  const int64_t total = product.place.size();
  const bool divides = missing != nullptr && others != 0;
  if (divides ? context_.differ(context_.apply(OPDOCK_DIM_REMAINDER, total, others), 0)
              : context_.differ(total, others)) {
    fail(ErrorCode::invalid_argument, describe(product.place), ", but ", quoted_rule(), " needs ",
         divides ? "a multiple of " : "", context_.text_of(others));
  }
  if (divides)
    *missing = {context_.apply(OPDOCK_DIM_DIVIDE, total, others), true, true, product.place};
  return divides;
}

int64_t Factors::size_of(const Term& term) const {
  if (term.kind == Term::Kind::factor) return sizes_[term.factor].value;
  if (term.kind == Term::Kind::literal) return term.literal;
  if (term.kind != Term::Kind::product) return OPDOCK_DIM_UNKNOWN;
  int64_t product = 1;
  for (const Term& part : term.parts) {
    product = context_.apply(OPDOCK_DIM_MULTIPLY, product, size_of(part));
  }
  return product;
}

void Factors::set_shape(const Operand& operand, MetaTensor& tensor) const {
  if (operand.is_unspecified) return;
  if (operand.has_ellipsis && is_run_open_) {
    tensor.rank = OPDOCK_RANK_UNKNOWN;
    return;
  }
  tensor.view().set_rank(operand.fixed_rank() +
                         (operand.has_ellipsis ? std::ssize(run_.items()) : 0));
  for_each_term(operand, tensor.rank, [&](const Term& term, int axis, int count) {
    for (int i = 0; i < count; ++i) {
      tensor.dims[axis + i] =
          term.kind == Term::Kind::ellipsis ? run_.items()[count - 1 - i].value : size_of(term);
    }
  });
}

std::optional<Broadcast> Factors::broadcast_of(const Operand& operand,
                                               const MetaTensor& input) const {
  if (operand.is_unspecified || !input.is_concrete()) return std::nullopt;
  MetaTensor full;
  set_shape(operand, full);
  if (!full.has_rank()) return std::nullopt;

  int new_at = 0;
  int added = 0;
  for_each_term(operand, input.rank, [&](const Term& term, int axis, int) {
    if (term.kind == Term::Kind::ellipsis) {
      new_at = axis;
      added = full.rank - input.rank;
    } else if (!term.broadcasts) {
      full.dims[axis + added] = input.dims[axis];
    }
  });
  if (full.shape() == input.shape() || !full.is_concrete()) return std::nullopt;
  return Broadcast{context_.arena.copy(full.dims, full.rank), new_at};
}

std::string Factors::describe(const Place& place) const {
  return text("axis ", place.axis, " of ", place.name, " (shape ", context_.named(*place.tensor),
              ") has size ", context_.text_of(place.size()));
}

std::string Factors::quoted_rule() const {
  constexpr size_t longest_quoted = 120;
  return rule_.text.size() > longest_quoted ? "the rule" : text("the rule \"", rule_.text, '"');
}

}  // namespace opdock::core
