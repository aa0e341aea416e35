// A lock file, as `opdock lock` writes it and every host reads it.

#include <algorithm>

#include "loader/search/lock_file.h"
#include "tests/fuzz/targets.h"

namespace opdock::fuzz {

void lock(std::string_view input) {
  const loader::Lock parsed = loader::parse_lock(input, "/srv/ops");
  const loader::Lock again = loader::parse_lock(format_lock(parsed, "/srv"), "/srv");
  for (const auto list : {&loader::Lock::plugins, &loader::Lock::libraries}) {
    const auto is_same = [](const loader::LockedFile& a, const loader::LockedFile& b) {
      return a.path.starts_with('/') && a.path == b.path && a.sha256 == b.sha256;
    };
    expect(std::ranges::equal(parsed.*list, again.*list, is_same), "a lock survives being written");
  }
}

}  // namespace opdock::fuzz
