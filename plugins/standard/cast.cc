#include "standard/loops/copy.h"
#include "standard/loops/parallel.h"
#include "standard_ops.h"

namespace standard_ops {
namespace {

using Converter = void (*)(int64_t count, const void* from, void* to);

template <class From, class To>
void convert_elements(int64_t count, const void* from, void* to) {
  for (int64_t i = 0; i < count; ++i) {
    static_cast<To*>(to)[i] = convert<To>(static_cast<const From*>(from)[i]);
  }
}

Converter find_converter(DType from, DType to) {
  Converter found = nullptr;
  AllTypes::visit(from, [&]<class From>(From /*type*/) {
    AllTypes::visit(to, [&]<class To>(To /*type*/) { found = &convert_elements<From, To>; });
  });
  if (found == nullptr) fail(ErrorCode::unimplemented, "can't convert ", from, " to ", to);
  return found;
}

void cast(Context& ctx, In<void> x, Out<void> out) {
  const Converter converter = find_converter(x.dtype(), out.dtype());
  parallel_items(ctx, x.numel(), 1, [&](int64_t begin, int64_t end) {
    converter(end - begin, element_at(x.data(), begin, x.dtype()),
              element_at(out.data(), begin, out.dtype()));
  });
}

}  // namespace

void cast_kernels(KernelSet& kernels) { kernels.add(cast); }

}  // namespace standard_ops
