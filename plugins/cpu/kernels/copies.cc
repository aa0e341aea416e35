// The ops that only move elements.
#include <array>

#include "cpu/kernels/kernels.h"
#include "cpu/share_out.h"
#include "cpu/transpose.h"

namespace opdock::cpu {
namespace {

using Permutation = Span<const int64_t>;

// A tensor's strides in another order: stride i is that of axis perm[i].
class Permuted {
 public:
  Permuted(const TensorView& tensor, Permutation perm) {
    for (size_t i = 0; i < perm.size(); ++i) strides_[i] = tensor.stride(perm[i]);
  }

  Span<const int64_t> strides() const { return strides_; }

 private:
  std::array<int64_t, OPDOCK_MAX_RANK> strides_;
};

void transpose(Context& ctx, StridedIn<float> x, Permutation perm, Out<float> out) {
  copy_strided(ctx, loop_over(out, Permuted(x, perm)), sink_for(out), x.data());
}

void transpose_grad(Context& ctx, StridedIn<float> out_grad, Permutation perm, Out<float> x_grad) {
  const Permuted permuted(x_grad, perm);
  copy_strided(ctx, {out_grad.shape(), {permuted.strides(), out_grad.strides()}}, sink_for(x_grad),
               out_grad.data());
}

// Calls body(section, offset) for each section that has elements, with its offset in `whole`.
// Threads share the work of each section, or take whole sections if there are many.
template <class Section, class Body>
void for_each_section(const Context& ctx, const List<Section>& sections, int64_t axis,
                      const TensorView& whole, const Body& body) {
  const auto count = static_cast<int64_t>(sections.size());
  const auto piece = [&](int64_t begin, int64_t end) {
    int64_t start = 0;
    for (int64_t i = 0; i < end; ++i) {
      const Section section = sections[i];
      if (i >= begin && section.numel() > 0) body(section, start * whole.stride(axis));
      start += section.dim(axis);
    }
  };
  if (count < 8 * ctx.thread_count()) return piece(0, count);
  share_out(ctx, count, whole.numel() / count, piece);
}

void concat(Context& ctx, List<StridedIn<float>> sections, int64_t axis, Out<float> out) {
  for_each_section(ctx, sections, axis, out, [&](const StridedIn<float>& section, int64_t offset) {
    copy_strided(ctx, {section.shape(), {out.strides(), section.strides()}},
                 sink_for(out).from(offset), section.data());
  });
}

void split(Context& ctx, StridedIn<float> x, int64_t axis, List<Out<float>> sections) {
  for_each_section(ctx, sections, axis, x, [&](const Out<float>& section, int64_t offset) {
    copy_strided(ctx, loop_over(section, x), sink_for(section), x.data() + offset);
  });
}

}  // namespace

void register_copies(PluginBuilder& plugin) {
  plugin.extend("transpose").kernel(transpose, tuned());
  plugin.extend("transpose_grad").kernel(transpose_grad, tuned());
  plugin.extend("concat").kernel(concat, tuned());
  plugin.extend("concat_grad").kernel(split, tuned("out_grad, axis"));
  plugin.extend("split").kernel(split, tuned("x, axis"));
  plugin.extend("split_with_num").kernel(split, tuned("x, axis"));
}

}  // namespace opdock::cpu
