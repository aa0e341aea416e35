"""The reference pages of the APIs and the ops are what the source says today."""

import re

import pytest

from manual import comments, generate, headers


@pytest.mark.parametrize("name", generate.PAGES)
def test_each_generated_page_is_up_to_date(name):
    text = generate.text_of(name)
    assert not re.search(r"\bdetail(::|/)|private:|\b_native\b|^#+ `([\w.]+\.)?_[a-z]", text, re.M)
    is_current = text == (generate.FOLDER / name).read_text()
    assert is_current, f"docs/reference/{name} is out of date; run ./dev docs --generate"


def test_a_header_shows_its_public_declarations_and_their_comments_and_nothing_else(tmp_path):
    header = tmp_path / "box.h"
    header.write_text("""// Boxes, marked OPDOCK_INLINE.
#pragma once
#include <vector>
namespace opdock {
namespace detail {
int hidden();
}  // namespace detail

// Holds a List<int>.
struct Box {
  explicit Box(int size) : size_(size) {}
  // In bytes.
  template <class T, class = std::enable_if_t<true>>
  OPDOCK_INLINE T size() const { return size_; }
  int count = 0;  // of items

 private:
  // A secret.
  int size_;
};
}  // namespace opdock
""")
    expected = """Boxes, marked `OPDOCK_INLINE`. ### `Box` Holds a `List<int>`. ```cpp
        struct Box { explicit Box(int size); // In bytes.
        template <class T> T size() const; int count = 0; // of items
        }; ```"""
    assert headers.describe(header, "cpp").split() == expected.split()


def test_a_comment_keeps_what_markdown_would_take_for_a_link_a_tag_or_emphasis():
    assert comments.inline("[](auto) <0> 2 * 3") == r"\[]\(auto) &lt;0> 2 \* 3"
