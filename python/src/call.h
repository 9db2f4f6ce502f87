#pragma once

#include <forward_list>
#include <optional>

#include "signals.h"
#include "sternway/context.h"
#include "values.h"

namespace sternway::python {

/// One call from Python: it converts the arguments, learns from them which stream to use and whether to let
/// go of the GIL, and then runs the work.
///
/// The stream is that of the innermost `with` block for the device; or else the current one of the first
/// argument whose framework has such a thing; or else the one on which the first argument was written.
class Call {
 public:
  explicit Call(const char* op) : op_(op) {}
  /// Converting an argument may have run Python code.
  ~Call() { sleep_if_abandoned(); }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  Argument operator[](const char* name) const { return {op_, name}; }

  Tensor input(const char* name, nb::handle value) { return input((*this)[name], value); }
  Tensor input(const Argument& argument, nb::handle value) { return convert(argument, value, false); }
  /// A list, tuple or `TensorArray`, in which None stands for an undefined tensor.
  TensorArray inputs(const char* name, nb::handle values) {
    return convert_all((*this)[name], values, false);
  }
  /// Labels or lengths; undefined for None. Lists give int64, and ragged ones a `Ragged`.
  Tensor integers(const char* name, nb::handle value);
  /// `integers` for the targets of CTC, which may not be None.
  Tensor targets(nb::handle value);
  /// An upstream gradient; numbers and lists take the given dtype and device.
  Tensor gradient(const char* name, nb::handle value, DType dtype, Device device);

  /// Undefined for None.
  Tensor out(nb::handle value) { return value.is_none() ? Tensor() : convert((*this)["out"], value, true); }
  /// Empty for None; otherwise as long as `count`, if that is known.
  TensorArray outs(nb::handle values, std::optional<std::size_t> count);

  /// For a call that makes a tensor on `device`.
  void use(Device device);
  /// For work on the host beyond one pass over the arguments, in elements.
  void expect(double elements) { elements_ += elements; }
  /// For work that may take any time.
  void expect_long() { long_ = true; }
  /// For a copy to the host, which waits until the arguments are written, on whichever stream.
  void wait_for_arguments() { waits_for_all_ = true; }

  /// `work` must not touch Python objects.
  template <class Work>
  auto run(const Work& work) {
    const Scopes scopes(*this);
    if (!is_long()) return work();
    const WithoutGil unlocked;
    HandlingSignals signals;
    const FinishingReads finishing{*this};
    return work();
  }

  /// The object for a result: `out` itself if that is ours and of the result's kind.
  nb::object result(Tensor tensor, nb::handle out) const;
  nb::object results(TensorArray tensors, nb::handle out) const;

  /// `run`, then `result`.
  template <class Work>
  nb::object produce(nb::handle out, const Work& work) {
    return result(run(work), out);
  }

 private:
  /// The stream, allocator and tape mode of the call, in force while it lives.
  class Scopes {
   public:
    explicit Scopes(Call& call);
    ~Scopes();
    Scopes(const Scopes&) = delete;
    Scopes& operator=(const Scopes&) = delete;

   private:
    struct Stack {
      Stack() = default;
      Stack(const Stack&) = delete;
      Stack& operator=(const Stack&) = delete;
      ~Stack() {
        while (!scopes.empty()) scopes.pop_front();
      }
      std::forward_list<ContextScope> scopes;
    };

    std::optional<NoGradScope> no_grad_;
    Stack devices_;
  };

  /// At the end of its scope, waits for the call's stream if `reads_unordered_memory_`.
  struct FinishingReads {
    ~FinishingReads();
    const Call& call;
  };

  /// A stream on which an argument becomes ready.
  struct Source {
    void* stream;
    bool foreign;
  };

  Tensor convert(const Argument& argument, nb::handle value, bool for_writing);
  TensorArray convert_all(const Argument& argument, nb::handle values, bool for_writing);
  void note(const Tensor& tensor, bool foreign, bool on_current_stream);
  void note_stream(const Tensor& tensor, bool foreign, bool on_current_stream);
  void order_streams();
  bool is_long() const;

  const char* op_;
  double elements_ = 0;
  bool long_ = false;
  bool waits_for_all_ = false;
  /// An argument's library, like JAX, has streams of its own, and may reuse its memory once the call returns.
  bool reads_unordered_memory_ = false;
  /// The first accelerator that an argument is on, if any.
  Device device_ = kCpu;
  void* stream_ = nullptr;
  /// A block or a framework named the stream.
  bool stream_is_named_ = false;
  std::vector<Source> sources_;
};

}  // namespace sternway::python
