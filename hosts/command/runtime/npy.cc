#include "hosts/command/runtime/npy.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>

namespace opdock::cli {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr size_t data_alignment = 64;

std::string_view as_text(const std::vector<char>& bytes) { return {bytes.data(), bytes.size()}; }

NpyHeader read_header(ByteSource& file) {
  const std::vector<char> start = file.read_up_to(magic.size());
  require(!start.empty(), "it is empty");
  require(!as_text(start).starts_with("PK"),
          "it is a zip archive; opdock reads one as .npz if its name ends so");
  require(magic.starts_with(as_text(start)),
          "it is not a .npy file, and its name does not end in .npz or .safetensors");

  const std::vector<char> version = file.read(2, "the format's version");
  require(version[0] >= 1 && version[0] <= 3 && version[1] == 0, "it is in format ",
          static_cast<uint8_t>(version[0]), '.', static_cast<uint8_t>(version[1]),
          ", and opdock reads 1.0, 2.0 and 3.0");
  const std::vector<char> digits = file.read(version[0] == 1 ? 2 : 4, "the header's length");
  size_t size = 0;
  for (size_t i = 0; i < digits.size(); ++i) {
    size |= size_t{static_cast<uint8_t>(digits[i])} << (8 * i);
  }
  return parse_npy_header(as_text(file.read(size, "the header")));
}

void swap_bytes(std::vector<char>& data, DType dtype) {
  const size_t width = dtype.is_complex() ? dtype.size() / 2 : dtype.size();
  for (size_t at = 0; at < data.size(); at += width) std::reverse(&data[at], &data[at] + width);
}

}  // namespace

// Beyond the hint, as in a pipe, the buffer grows by doubling.
std::vector<char> ByteSource::read_up_to(size_t count) {
  std::vector<char> bytes;
  size_t filled = 0;
  while (filled == bytes.size() && filled < count) {
    bytes.resize(std::min(count, std::max({size_hint_ + 1, 2 * filled, size_t{BUFSIZ}})));
    filled += read_(bytes.data() + filled, bytes.size() - filled);
  }
  bytes.resize(filled);
  return bytes;
}

std::vector<char> ByteSource::read(size_t count, std::string_view what) {
  std::vector<char> bytes = read_up_to(count);
  require(bytes.size() == count, "it is cut off: ", what, " takes ", count, " bytes, but only ",
          bytes.size(), " are there");
  return bytes;
}

Tensor read_elements(ByteSource& source, const NpyHeader& header) {
  const std::string what = text(header.dtype, ' ', Span<const int64_t>(header.shape));

  const size_t rank = header.shape.size();
  const auto item_size = static_cast<int64_t>(header.dtype.size());
  std::vector<int64_t> strides(rank);
  int64_t extent = item_size;
  for (size_t i = 0; i < rank; ++i) {
    const size_t axis = header.fortran_order ? i : rank - 1 - i;
    strides[axis] = extent / item_size;
    require(!__builtin_mul_overflow(extent, std::max<int64_t>(header.shape[axis], 1), &extent),
            "the size of ", what, " overflows 64 bits");
  }
  const bool is_empty = std::ranges::count(header.shape, 0) > 0;

  const auto data = std::make_shared<std::vector<char>>(source.read(is_empty ? 0 : extent, what));
  if (header.is_swapped) swap_bytes(*data, header.dtype);
  // To NumPy any byte but 0 is true, and kernels are promised 0 or 1.
  if (header.dtype.is_bool()) {
    for (char& byte : *data) byte = byte != 0 ? 1 : 0;
  }
  return from_blob(data->data(), header.dtype, header.shape,
                   {.strides = strides, .deleter = [data] {}});
}

Tensor read_npy(ByteSource& source) { return read_elements(source, read_header(source)); }

Tensor read_npy(const std::string& path) {
  // Standard input stays open, so that the next argument can read the next array from it.
  using Handle = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;
  const Handle file = path == "-" ? Handle(stdin, [](std::FILE* /*file*/) { return 0; })
                                  : Handle(std::fopen(path.c_str(), "rbe"), std::fclose);
  if (file == nullptr) fail(ErrorCode::not_found, std::strerror(errno));
  const auto read = [&](char* buffer, size_t size) {
    const size_t count = std::fread(buffer, 1, size, file.get());
    if (std::ferror(file.get()) != 0) fail(ErrorCode::failed, std::strerror(errno));
    return count;
  };
  struct stat status{};
  ByteSource source(read, fstat(fileno(file.get()), &status) == 0 ? status.st_size : 0);
  return read_npy(source);
}

// The rank's limit keeps every header within the 16-bit length of format 1.0.
std::string npy_preamble(DType dtype, Span<const int64_t> shape) {
  std::string header = format_npy_header(dtype, shape);
  const size_t unpadded = magic.size() + 4 + header.size() + 1;
  header.append(data_alignment - unpadded % data_alignment, ' ').push_back('\n');
  return text(magic, '\1', '\0', static_cast<char>(header.size() & 0xff),
              static_cast<char>(header.size() >> 8), header);
}

}  // namespace opdock::cli
