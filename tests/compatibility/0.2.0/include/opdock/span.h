// A view of consecutive values. The SDK is C++17, which has no std::span.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <type_traits>
#include <utility>

namespace opdock {

template <class T>
class Span {
  // An array of a derived type can stand for one of its base only if it adds nothing.
  template <class U>
  using IfArrayOfT = std::enable_if_t<std::is_convertible_v<U*, T*> && sizeof(U) == sizeof(T)>;

 public:
  constexpr Span() = default;
  // Over `size` values. It is a template so that the shape {0, 3} is not taken for a null pointer
  // and a size.
  template <class U, class = IfArrayOfT<U>>
  constexpr Span(U* data, size_t size) : data_(data), size_(size) {}
  // For arguments only: the list is gone at the end of the statement.
  constexpr Span(std::initializer_list<std::remove_const_t<T>> items)
      : Span(items.begin(), items.size()) {}
  template <class Range,
            class = IfArrayOfT<std::remove_pointer_t<decltype(std::declval<Range&>().data())>>>
  constexpr Span(Range&& range)  // NOLINT(bugprone-forwarding-reference-overload)
      : data_(range.data()), size_(range.size()) {}

  constexpr T* data() const { return data_; }
  constexpr size_t size() const { return size_; }
  constexpr bool empty() const { return size_ == 0; }
  constexpr T* begin() const { return data_; }
  constexpr T* end() const { return data_ + size_; }
  constexpr T& operator[](size_t index) const { return data_[index]; }
  constexpr T& back() const { return data_[size_ - 1]; }

  friend constexpr bool operator==(Span a, Span b) {
    if (a.size_ != b.size_) return false;
    for (size_t i = 0; i < a.size_; ++i) {
      if (a[i] != b[i]) return false;
    }
    return true;
  }
  friend constexpr bool operator!=(Span a, Span b) { return !(a == b); }

 private:
  T* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace opdock
