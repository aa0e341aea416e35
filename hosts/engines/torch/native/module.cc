// The extension opdock.torch._native, which ../opdock/torch/_native.pyi describes.
#include "hosts/engines/torch/native/declaration_handle.h"
#include "hosts/engines/torch/native/shortcut.h"
#include "hosts/engines/torch/native/slots.h"
#include "hosts/engines/torch/substitute/interception.h"

NB_MODULE(_native, module) {
  using namespace opdock;

  // opdock._native defines RuntimeHandle, and translates the C++ exceptions of both modules.
  nanobind::module_::import_("opdock._native");
  torch::define_declaration(module);
  torch::define_slots(module);
  torch::define_shortcut(module);
  torch::define_substitution(module);
}
