#include "tests/core/fake_device.h"

#include <opdock/device.h>
#include <sys/mman.h>

#include <cstring>

namespace opdock::test {
namespace {

constexpr size_t capacity = size_t{16} << 20;

// The first half can't be touched. The second holds what the first seems to.
char* address_space() {
  static char* const start = [] {
    auto* mapped = static_cast<char*>(
        mmap(nullptr, 2 * capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(mapped, capacity, PROT_NONE);
    return mapped;
  }();
  return start;
}

size_t used = 0;
int live_blocks = 0;

char* element(const OpdockTensor& tensor, int64_t index) {
  int64_t offset = 0;
  for (int axis = tensor.rank - 1; axis >= 0; index /= tensor.shape[axis--]) {
    offset += index % tensor.shape[axis] * tensor.strides[axis];
  }
  void* data = Device(tensor.device).is_cpu() ? tensor.data : reach(tensor.data);
  return static_cast<char*>(data) + offset * (tensor.dtype.bits / 8);
}

// It holds the core to abi.h's terms.
void copy(const OpdockTensor& to, const OpdockTensor& from) {
  const TensorView target(&to);
  const TensorView source(&from);
  require(target.device() == source.device() ||
              (target.device().is_cpu() != source.device().is_cpu() && target.is_contiguous() &&
               source.is_contiguous() && target.dtype() == source.dtype()),
          "the device can't make this copy");
  constexpr Types<float, double, int64_t> types;
  for (int64_t i = 0; i < target.numel(); ++i) {
    types.visit(target.dtype(), [&]<class To>(To) {
      types.visit(source.dtype(), [&]<class From>(From) {
        *reinterpret_cast<To*>(element(to, i)) =
            convert<To>(*reinterpret_cast<From*>(element(from, i)));
      });
    });
  }
}

}  // namespace

void* reach(const void* address) {
  return const_cast<char*>(static_cast<const char*>(address)) + capacity;
}

int live_fake_blocks() { return live_blocks; }

void add_fake_device(PluginBuilder& plugin) {
  opdock::add_device(
      plugin,
      {
          .struct_size = sizeof(OpdockDeviceDef),
          .type = fake_device.type,
          .count = [](void*, const OpdockHost*, int32_t* count) -> OpdockError* {
            *count = 2;
            return nullptr;
          },
          .allocate =
              [](void*, const OpdockHost* host, int32_t, size_t size, void*, void** memory) {
                return catch_errors(host, [&] {
                  if (used + size > capacity) fail(ErrorCode::out_of_memory, "the device is full");
                  *memory = address_space() + std::exchange(used, (used + size + 63) / 64 * 64);
                  ++live_blocks;
                });
              },
          .release = [](void*, int32_t, void*, size_t, void*) { --live_blocks; },
          .copy = [](void*, const OpdockHost* host, const OpdockTensor* to,
                     const OpdockTensor* from,
                     void*) { return catch_errors(host, [&] { copy(*to, *from); }); },
          .synchronize = [](void*) {},
      });
}

}  // namespace opdock::test
