// What a kernel borrows from the host: threads, memory, state, packed inputs, the log and other
// ops.
#pragma once

#include <opdock/abi.h>
#include <opdock/error.h>
#include <opdock/ext/packing.h>
#include <opdock/tensor_view.h>
#include <opdock/value.h>

#include <optional>
#include <type_traits>
#include <utility>

namespace opdock {

enum class LogLevel : int32_t {
  debug = OPDOCK_LOG_DEBUG,
  info = OPDOCK_LOG_INFO,
  warning = OPDOCK_LOG_WARNING,
};

// Where one rank's part of a tensor lies in the whole.
struct Shard {
  Span<const int64_t> global_shape;
  Span<const int64_t> offset;
};

// A kernel's first parameter. Its type names the device that the kernel runs on: see Context below,
// and cuda::Context.
template <int32_t DeviceType>
class DeviceContext {
 public:
  static constexpr int32_t device_type = DeviceType;

  explicit DeviceContext(OpdockContext* raw) : raw_(raw), host_(raw->host) {}

  Device device() const { return raw_->device; }
  // The stream to queue work on, for a device that has streams.
  void* stream() const { return raw_->stream; }
  OpdockContext* raw() const { return raw_; }

  // Calls body(begin, end) or body(begin, end, worker) on pieces of [0, count), on the host's
  // threads. An exception in a body comes back here as an opdock::Error, and <cfenv>'s flags for
  // overflow and underflow come back too. The host times a first piece to learn whether threads are
  // worth waking.
  template <class Body>
  void parallel_for(int64_t count, const Body& body) const {
    parallel_for(count, 0, body);
  }

  // With pieces of at least `grain` items, and no timing.
  template <class Body>
  void parallel_for(int64_t count, int64_t grain, const Body& body) const {
    if (count <= 0) return;
    if (count == 1 || count <= grain) return run_piece(body, 0, count, 0);
    struct Loop {
      const OpdockHost* host;
      const Body& body;
    } loop{host_, body};
    const OpdockLoopFn piece = [](void* user, int64_t begin, int64_t end, int32_t worker) {
      const auto& self = *static_cast<Loop*>(user);
      return catch_errors(self.host, [&] { run_piece(self.body, begin, end, worker); });
    };
    check(host_->parallel_for(raw_, count, grain, piece, &loop));
  }

  // Worker indices are less than this.
  int thread_count() const { return host_->thread_count(raw_); }
  // Whether this thread is inside a parallel_for.
  bool in_parallel() const { return host_->in_parallel(raw_) != 0; }

  // In a sharded call: where this rank's part of the named input or output lies in the whole. In
  // any other call it is nothing.
  std::optional<Shard> shard(const char* name, size_t item = 0) const {
    OpdockShard found{};
    if (host_->get_shard(raw_, name, item, &found) == 0) return std::nullopt;
    return Shard{{found.global_shape.data, found.global_shape.size},
                 {found.offset.data, found.offset.size}};
  }

  // Writes the parts, joined as by text(), to the host's log.
  template <class... Parts>
  void log(LogLevel level, const Parts&... parts) const {
    host_->log(raw_, static_cast<int32_t>(level), text(parts...).c_str());
  }

  // What follows is for the kernel's own thread, outside parallel_for.

  // Uninitialised memory on the device, until the kernel returns.
  template <class T>
  T* scratch(int64_t count) const {
    size_t size = 0;
    require(!__builtin_mul_overflow(count, sizeof(T), &size), "no scratch can hold ", count,
            " elements");
    void* memory = nullptr;
    check(host_->allocate_scratch(raw_, size, &memory));
    return static_cast<T*>(memory);
  }

  // Allocates an output whose size the kernel has found. For selected rows, shape[0] is the number
  // of rows to store.
  template <class Output>
  Output allocate(Pending<Output> output, Span<const int64_t> shape) const {
    check(host_->allocate_output(raw_, output.raw(), {shape.data(), shape.size()}));
    return Output(output.raw());
  }

  // An input in a form of the kernel's own: the `count` elements that pack(ctx, input, to,
  // parameters...) writes. They last until the kernel returns. A constant is packed once, and any
  // other tensor at each call. So `pack` is a plain function, and whatever else it depends on comes
  // as integers, bools or enums in `parameters`.
  template <class T, class Input, class... Parameters>
  const T* packed(void (*pack)(DeviceContext&, Input, T*, Parameters...), std::decay_t<Input> input,
                  int64_t count, std::decay_t<Parameters>... parameters) const {
    static_assert(((std::is_integral_v<Parameters> || std::is_enum_v<Parameters>) && ...),
                  "the parameters of a packed form must be integers, bools or enums");
    const auto* packing =
        static_cast<const OpdockPackingExtension*>(host_->find_extension(OPDOCK_EXTENSION_PACKING));
    if (packing == nullptr) {
      DeviceContext context(raw_);
      T* memory = scratch<T>(count);
      pack(context, input, memory, parameters...);
      return memory;
    }
    const int64_t numbers[] = {static_cast<int64_t>(parameters)..., 0};
    OpdockPackDef def{};
    def.struct_size = sizeof def;
    require(!__builtin_mul_overflow(count, sizeof(T), &def.size), "no packed form can hold ", count,
            " elements");
    def.parameters = {numbers, sizeof...(Parameters)};
    def.user = reinterpret_cast<void*>(pack);
    def.pack = [](void* user, OpdockContext* context, const OpdockTensor* tensor, OpdockInts given,
                  void* memory) {
      return catch_errors(context->host, [&] {
        run_pack(reinterpret_cast<decltype(pack)>(user), DeviceContext(context), tensor, memory,
                 given.data, std::index_sequence_for<Parameters...>());
      });
    };
    const void* memory = nullptr;
    check(packing->get_packed(raw_, input.raw(), &def, &memory));
    return static_cast<const T*>(memory);
  }

  // The plugin's one T for this runtime and type of device, made on first use and destroyed by the
  // host. All threads share it, and so do all devices of the type.
  template <class T>
  T& state() const {
    return get_state<T>(0);
  }

  // A T that no other call uses until this one ends, so that it needs no lock. Later calls get it
  // again, which suits a cache.
  template <class T>
  T& exclusive_state() const {
    return get_state<T>(OPDOCK_STATE_EXCLUSIVE);
  }

  // Calls an op that has one output, which lasts until the kernel returns:
  //   In<float> sum = ctx.call<float>("add", {x, y});
  template <class T>
  In<T> call(const char* op, Span<const Value> args) const {
    Value output;
    call(op, args, Span<Value>(&output, 1));
    require(output.type == OPDOCK_VALUE_TENSOR, op, " did not return one tensor");
    const In<T> result(output.as.tensor);
    require(std::is_void_v<T> || result.dtype() == dtype_of<T>(), op, " returned ", result.dtype(),
            ", not ", dtype_of<T>());
    require(result.is_contiguous(), op, " returned a view with strides");
    return result;
  }

  // Calls an op that has one output, and has it write there: ctx.call("add", {x, y}, out).
  void call(const char* op, Span<const Value> args, const TensorView& out) const {
    Value output(out);
    call(op, args, Span<Value>(&output, 1));
  }

  // Calls any op. Each output is a tensor to write to, Value::skip(), or Value() to get a new one.
  void call(const char* op, Span<const Value> args, Span<Value> outputs) const {
    check(host_->call_op(raw_, op, args.data(), args.size(), outputs.data(), outputs.size()));
  }

 private:
  void check(OpdockError* error) const { detail::check(host_, error); }

  template <class Body>
  static void run_piece(const Body& body, int64_t begin, int64_t end, int worker) {
    if constexpr (std::is_invocable_v<const Body&, int64_t, int64_t, int>) {
      body(begin, end, worker);
    } else {
      body(begin, end);
    }
  }

  template <class T, class Input, class... Parameters, size_t... Index>
  static void run_pack(void (*pack)(DeviceContext&, Input, T*, Parameters...),
                       DeviceContext context, const OpdockTensor* tensor, void* memory,
                       [[maybe_unused]] const int64_t* numbers,
                       std::index_sequence<Index...> /*indices*/) {
    pack(context, std::decay_t<Input>(tensor), static_cast<T*>(memory),
         static_cast<Parameters>(numbers[Index])...);
  }

  template <class T>
  T& get_state(uint32_t flags) const {
    const OpdockStateDef def{sizeof def, flags,
                             [](void* /*user*/, OpdockContext* context, void** state) {
                               return catch_errors(context->host, [&] { *state = new T(); });
                             },
                             [](void* /*user*/, void* state) { delete static_cast<T*>(state); },
                             nullptr};
    void* state = nullptr;
    check(host_->get_state(raw_, &def, &state));
    return *static_cast<T*>(state);
  }

  OpdockContext* raw_;
  const OpdockHost* host_;
};

// The first parameter of a kernel that runs on the CPU.
using Context = DeviceContext<OPDOCK_DEVICE_CPU>;

}  // namespace opdock
