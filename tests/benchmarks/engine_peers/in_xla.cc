#include <xla/ffi/api/ffi.h>

#include "tests/benchmarks/call_peers/shared.h"

namespace {

namespace ffi = xla::ffi;
using Floats = ffi::Buffer<ffi::F32>;

ffi::Error kernel(Floats x, Floats w, double bias, ffi::Result<Floats> out) {
  const auto columns = static_cast<int64_t>(w.element_count());
  if (x.dimensions().size() == 0 || x.dimensions().back() != columns) {
    return ffi::Error::InvalidArgument("w must be as long as a row of x");
  }
  scale_rows(x.typed_data(), w.typed_data(), bias, out->typed_data(),
             static_cast<int64_t>(x.element_count()), columns);
  return ffi::Error::Success();
}

}  // namespace

#pragma GCC visibility push(default)
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    native_scale_rows, kernel,
    ffi::Ffi::Bind().Arg<Floats>().Arg<Floats>().Attr<double>("bias").Ret<Floats>());
#pragma GCC visibility pop
