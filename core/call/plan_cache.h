// The plans of one thread's latest calls. A call that looks like an earlier one, in all but the
// addresses of its tensors, skips checks, inference and the choice of kernel.
#pragma once

#include <array>
#include <bit>
#include <cstring>
#include <memory>

#include "core/call/plan.h"

namespace opdock::core {

// Gives `sink` all that a plan depends on, word by word, until it returns false. A size comes
// before what it counts, so that values are read only as far as they agree with ones that were
// checked.
template <class Sink>
class KeyWriter {
 public:
  explicit KeyWriter(Sink& sink) : sink_(sink) {}

  [[gnu::always_inline]] bool values(Args all) {
    if (!sink_(all.size())) return false;
    for (const OpdockValue& value : all) {
      if (!sink_(value.type)) return false;
      if (value.type == OPDOCK_VALUE_NONE) continue;
      if (!(value.type == OPDOCK_VALUE_TENSOR ? tensor(value.as.tensor) : other(value)))
        return false;
    }
    return true;
  }

 private:
  template <class A, class B>
  static uint64_t pack(A low, B high) {
    return std::bit_cast<uint32_t>(low) | uint64_t{std::bit_cast<uint32_t>(high)} << 32;
  }

  [[gnu::always_inline]] bool tensor(const OpdockTensor* given) {
    if (given == nullptr) return false;
    const OpdockTensor& t = *given;
    const uint64_t data_state = (t.data == nullptr ? 2 : 0) | (is_aligned(t) ? 0 : 1);
    if (!(sink_(pack(t.rank, t.dtype)) && sink_(pack(t.device.type, t.device.index)) &&
          sink_(pack(t.struct_size, t.flags)) && sink_(pack(t.kind, t.layout)) &&
          sink_(t.lod_levels << 3 | (t.byte_offset != 0 ? 4 : 0) | data_state))) {
      return false;
    }
    if (t.rank > 0 && (t.shape == nullptr || t.strides == nullptr)) return false;
    for (int axis = 0; axis < t.rank; ++axis) {
      if (!sink_(t.shape[axis]) || !sink_(t.strides[axis])) return false;
    }
    return (t.kind == OPDOCK_KIND_DENSE && t.lod_levels == 0) || ragged(t);
  }

  bool ragged(const OpdockTensor& t) {
    if (t.lod_levels > 0 && (t.lod == nullptr || !sink_(t.lod[t.lod_levels - 1].size)))
      return false;
    return t.kind == OPDOCK_KIND_DENSE || (sink_(t.height) && sink_(t.rows == nullptr));
  }

  bool other(const OpdockValue& value) {
    const auto& as = value.as;
    switch (value.type) {
      case OPDOCK_VALUE_BOOL:
      case OPDOCK_VALUE_INT:
        return sink_(as.integer);
      case OPDOCK_VALUE_FLOAT:
        return sink_(std::bit_cast<uint64_t>(as.real));
      case OPDOCK_VALUE_COMPLEX:
        return bytes(as.complex_parts, sizeof as.complex_parts);
      case OPDOCK_VALUE_STRING:
        return bytes(as.string.data, as.string.size);
      case OPDOCK_VALUE_DTYPE:
        return sink_(pack(as.dtype, 0));
      case OPDOCK_VALUE_DEVICE:
        return sink_(pack(as.device.type, as.device.index));
      case OPDOCK_VALUE_INTS:
        return bytes(as.ints.data, as.ints.size * sizeof(int64_t));
      case OPDOCK_VALUE_FLOATS:
        return bytes(as.floats.data, as.floats.size * sizeof(double));
      case OPDOCK_VALUE_LIST:
        return values(items(value));
      default:
        return true;
    }
  }

  bool bytes(const void* data, size_t size) {
    if (!sink_(size)) return false;
    const auto* next = static_cast<const unsigned char*>(data);
    uint64_t word = 0;
    for (; size >= sizeof word; size -= sizeof word, next += sizeof word) {
      std::memcpy(&word, next, sizeof word);
      if (!sink_(word)) return false;
    }
    for (word = 0; size > 0; --size) word = word << 8 | *next++;
    return sink_(word);
  }

  Sink& sink_;
};

class PlanCache {
 public:
  struct Entry {
    uint64_t op_id = 0;
    const uint64_t* key = nullptr;
    int users = 0;  // a call that is under way, which a nested call must not evict
    Plan plan;
    Arena storage{2048};  // reused by the next plan here, so that a miss needs no heap
  };

  // Keeps a plan from being evicted while it lives.
  class Use {
   public:
    explicit Use(Entry& entry) : entry_(entry) { ++entry_.users; }
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use() { --entry_.users; }

    const Plan& plan() const { return entry_.plan; }

   private:
    Entry& entry_;
  };

  // The plan for bound arguments, made if need be.
  [[gnu::always_inline]] Use get(const Op& op, Args args, Args outputs, Arena& scratch) {
    Set& set = sets_[op.id % sets_.size()];
    Entry* latest = set[0].get();
    const bool is_hit = latest != nullptr && matches(*latest, op, args, outputs);
    return Use(is_hit ? *latest : find_or_make(set, op, args, outputs, scratch));
  }

  // Calls may nest this deep, and each needs an entry of its own.
  static constexpr int ways = 16;

 private:
  using Set = std::array<std::unique_ptr<Entry>, ways>;  // latest first

  [[gnu::always_inline]] static bool matches(const Entry& entry, const Op& op, Args args,
                                             Args outputs) {
    auto compare = [next = entry.key](uint64_t word) mutable { return *next++ == word; };
    KeyWriter writer(compare);
    return entry.op_id == op.id && writer.values(args) && writer.values(outputs);
  }

  static Entry& find_or_make(Set& set, const Op& op, Args args, Args outputs, Arena& scratch);

  std::array<Set, 32> sets_;
};

}  // namespace opdock::core
