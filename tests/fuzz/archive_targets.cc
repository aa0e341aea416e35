#include <algorithm>

#include "hosts/command/runtime/archive.h"
#include "tests/fuzz/targets.h"

namespace opdock::fuzz {
namespace {

using Open = std::unique_ptr<cli::Archive> (*)(std::string_view);

// Reads every array, adds one, and expects the others to be unchanged.
void read_and_extend(Open open, std::string_view input) {
  const std::unique_ptr<cli::Archive> archive = open(input);
  cli::NamedTensors before;
  for (const std::string& name : archive->names()) before[name] = archive->read(name);
  float number = 2;
  const Tensor added = before["added"] = from_blob(&number, dtype_of<float>(), {1});

  const cli::OutputFile file = archive->with({{"added", added}});
  std::string bytes = file.head;
  for (const std::string_view piece : file.body) bytes += piece;
  try {
    const std::unique_ptr<cli::Archive> after = open(bytes);
    expect(after->names().size() == before.size(), "no array is lost");
    for (const auto& [name, tensor] : before) {
      const Tensor kept = after->read(name);
      expect(kept.dtype() == tensor.dtype() && std::ranges::equal(kept.shape(), tensor.shape()) &&
                 cli::bytes_of(kept) == cli::bytes_of(tensor),
             "each array is kept as it was");
    }
  } catch (const Error&) {
    expect(false, "what is written can be read");
  }
}

}  // namespace

void npz(std::string_view input) { read_and_extend(cli::open_npz, input); }
void safetensors(std::string_view input) { read_and_extend(cli::open_safetensors, input); }

}  // namespace opdock::fuzz
