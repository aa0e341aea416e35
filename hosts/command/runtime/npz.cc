// NumPy's .npz: a zip archive of .npy files.

#define MINIZ_NO_ZLIB_COMPATIBLE_NAMES
#include <miniz.h>

#include <algorithm>
#include <ranges>

#include "hosts/command/runtime/archive.h"
#include "hosts/command/runtime/npy.h"

namespace opdock::cli {
namespace {

struct Zip : mz_zip_archive {
  Zip() : mz_zip_archive{} {}
  Zip(const Zip&) = delete;
  Zip& operator=(const Zip&) = delete;
  ~Zip() { mz_zip_end(this); }

  void require_ok(bool succeeded, std::string_view problem) {
    if (succeeded) return;
    fail(ErrorCode::invalid_argument, problem, ": ",
         mz_zip_get_error_string(mz_zip_get_last_error(this)));
  }
};

// A source of bytes for miniz, which is two pieces end to end.
struct Pieces {
  std::string_view first;
  std::string_view second;

  static size_t read(void* self, mz_uint64 offset, void* buffer, size_t size) {
    const auto& [first, second] = *static_cast<Pieces*>(self);
    size_t count = 0;
    for (const std::string_view piece : {first, second}) {
      const size_t skipped = std::min<size_t>(offset, piece.size());
      count += piece.copy(static_cast<char*>(buffer) + count, size - count, skipped);
      offset -= skipped;
    }
    return count;
  }
};

size_t write_to_string(void* string, mz_uint64 offset, const void* bytes, size_t size) {
  try {
    static_cast<std::string*>(string)->replace(offset, size, static_cast<const char*>(bytes), size);
    return size;
  } catch (const std::exception&) {
    return 0;
  }
}

class Npz : public Archive {
 public:
  explicit Npz(std::string_view bytes) : source_{bytes} {
    if (bytes.empty()) return;
    require(bytes.starts_with("PK"), "it is not a .npz file; numpy.savez writes those");
    zip_.m_pRead = Pieces::read;
    zip_.m_pIO_opaque = &source_;
    zip_.require_ok(mz_zip_reader_init(&zip_, bytes.size(), 0), "it is cut off or damaged");
    for (mz_uint i = 0; i < mz_zip_reader_get_num_files(&zip_); ++i) {
      if (!mz_zip_reader_is_file_a_directory(&zip_, i)) members_[name_at(i)] = i;
    }
  }

  std::vector<std::string> names() const override {
    const auto keys = std::views::keys(members_);
    return {keys.begin(), keys.end()};
  }

  Tensor read(const std::string& name) override {
    std::unique_ptr<mz_zip_reader_extract_iter_state, decltype(&mz_zip_reader_extract_iter_free)>
        member(mz_zip_reader_extract_iter_new(&zip_, members_.at(name), 0),
               mz_zip_reader_extract_iter_free);
    zip_.require_ok(member != nullptr, "it can't be unpacked");
    const auto unpack = [&](char* buffer, size_t size) {
      const size_t count = mz_zip_reader_extract_iter_read(member.get(), buffer, size);
      require(member->status >= 0, "its compressed data is damaged");
      return count;
    };
    ByteSource source(unpack, member->file_stat.m_comp_size);
    Tensor tensor = read_npy(source);
    require(source.read_up_to(1).empty(), "it is damaged: there are bytes after its elements");
    require(mz_zip_reader_extract_iter_free(member.release()),
            "it is damaged: its size or checksum is not the one that the archive records");
    return tensor;
  }

  OutputFile with(const NamedTensors& tensors) override {
    constexpr std::string_view problem = "the archive can't be made";
    OutputFile file;
    Zip writer;
    writer.m_pWrite = write_to_string;
    writer.m_pIO_opaque = &file.head;
    // NumPy writes zip64, whose members miniz copies only to another such archive.
    writer.require_ok(mz_zip_writer_init_v2(&writer, 0, MZ_ZIP_FLAG_WRITE_ZIP64), problem);
    for (mz_uint i = 0; i < mz_zip_reader_get_num_files(&zip_); ++i) {
      if (tensors.contains(name_at(i))) continue;
      writer.require_ok(mz_zip_writer_add_from_zip_reader(&writer, &zip_, i),
                        text('\'', name_at(i), "' can't be kept"));
    }
    for (const auto& [name, tensor] : tensors) {
      const std::string preamble = npy_preamble(tensor.dtype(), tensor.shape());
      Pieces content{preamble, bytes_of(tensor)};
      writer.require_ok(
          mz_zip_writer_add_read_buf_callback(&writer, (name + ".npy").c_str(), Pieces::read,
                                              &content, preamble.size() + content.second.size(),
                                              nullptr, nullptr, 0, 0, nullptr, 0, nullptr, 0),
          text('\'', name, "' can't be added"));
    }
    writer.require_ok(mz_zip_writer_finalize_archive(&writer), problem);
    return file;
  }

 private:
  std::string name_at(mz_uint index) {
    std::string name(mz_zip_reader_get_filename(&zip_, index, nullptr, 0), '\0');
    mz_zip_reader_get_filename(&zip_, index, name.data(), name.size());
    name.resize(name.find('\0'));
    if (name.ends_with(".npy")) name.resize(name.size() - 4);
    return name;
  }

  Pieces source_;
  Zip zip_;
  std::map<std::string, mz_uint> members_;
};

}  // namespace

std::unique_ptr<Archive> open_npz(std::string_view bytes) { return std::make_unique<Npz>(bytes); }

}  // namespace opdock::cli
