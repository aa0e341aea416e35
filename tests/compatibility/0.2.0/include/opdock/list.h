// A list parameter of a kernel, rule or infer function: List<In<float>>, List<MetaOut>.
#pragma once

#include <opdock/abi.h>

#include <cstddef>

namespace opdock {
namespace detail {

// Ties a C++ parameter type to the ABI. See detail/signature.h.
template <class T, class = void>
struct Param;

}  // namespace detail

template <class Item>
class List {
 public:
  class Iterator {
   public:
    Iterator(const List* list, size_t index) : list_(list), index_(index) {}
    Item operator*() const { return (*list_)[index_]; }
    Iterator& operator++() {
      ++index_;
      return *this;
    }
    bool operator==(const Iterator& other) const { return index_ == other.index_; }
    bool operator!=(const Iterator& other) const { return index_ != other.index_; }

   private:
    const List* list_;
    size_t index_;
  };

  List(const OpdockValue& raw, OpdockInferContext* context) : raw_(&raw), context_(context) {}

  size_t size() const { return raw_->as.list.size; }
  bool empty() const { return size() == 0; }
  Item operator[](size_t index) const {
    return detail::Param<Item>::read(raw_->as.list.data[index], context_);
  }
  Iterator begin() const { return {this, 0}; }
  Iterator end() const { return {this, size()}; }

  // For passing the list on to another op.
  const OpdockValue& raw() const { return *raw_; }

 private:
  const OpdockValue* raw_;
  OpdockInferContext* context_;
};

}  // namespace opdock
