#pragma once

#include <span>
#include <vector>

#include "base/loop_nest.h"
#include "plugin/runtime.h"
#include "sternway/view.h"

namespace sternway::plugin {

/// The axes of a view that make up each axis of the view that a kernel gets.
using Groups = std::span<const AxisMask>;

/// The work of one operator on a plug-in's device: it runs kernels, and owns their scratch.
class Launch {
 public:
  explicit Launch(const Context& context) : context_(context), runtime_(Runtime::of(context.device)) {}
  ~Launch();
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;

  const KernelSet& kernels() const { return runtime_.kernels(); }
  bool needs_contiguous(Contract contract, DType dtype) const;

  /// Uninitialised and contiguous; the shape must have elements.
  View scratch(const Dims& shape, DType dtype);
  /// Scratch that holds the elements at `source`.
  View uploaded(const void* source, const Dims& shape, DType dtype);

  /// `view` with its axes merged into `groups`, or a copy of it if the strides do not allow that.
  View input(const View& view, Groups groups);
  /// The same for a result, which `finish` then copies into place.
  View output(const View& view, Groups groups);
  /// The same two for views that keep their shape and must be contiguous.
  View packed_input(const View& view);
  View packed_output(const View& view);
  void finish();

  /// Throws UnservedCall if the plug-in has no such kernel, or refuses. An undefined view is passed as null.
  void run(Contract contract, std::span<const View> inputs, std::span<const View> outputs,
           const void* attributes = nullptr);

  /// An elementwise kernel. Inputs have the rank of the output, and broadcast along their axes of extent 1.
  void map(Contract contract, const View& a, const View& output);
  void map(Contract contract, const View& a, const View& b, const View& output);
  void copy(const View& source, const View& target);
  /// The element is in the low bytes of `bits`; one of complex128 is real.
  void fill(const View& target, std::uint64_t bits);

 private:
  struct Block {
    void* buffer;
    std::size_t bytes;
  };
  struct Staged {
    View scratch;
    View target;
  };
  struct Call;

  void* take(std::size_t bytes);
  View scratch_like(const View& view);
  void invoke(Contract contract, std::span<const View> inputs, std::span<const View> outputs,
              const void* attributes);

  const Context& context_;
  Runtime& runtime_;
  std::vector<Block> blocks_;
  std::vector<Staged> staged_;
};

}  // namespace sternway::plugin
