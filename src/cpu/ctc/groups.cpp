#include "cpu/ctc/groups.h"

#include <tuple>

#include "cpu/ctc/loops/group.h"
#include "cpu/parallel.h"
#include "cpu/simd/instruction_set.h"
#include "runtime/registry.h"

namespace sternway::cpu {
namespace {

/// Whether a group of such sequences stays in L2, and was measured to be faster than one at a time. The limit
/// on frames also keeps an untrained model's loss, about log(classes) a frame, below a group's limit of
/// 1,330.
template <class T>
bool is_short(const CtcSequence<T>& sequence) {
  return sequence.frames > 0 && sequence.frames <= 160 && sequence.label_count <= sequence.frames &&
         sequence.classes <= 160 && sequence.frames * (3 * sequence.label_count + sequence.classes) <= 24'576;
}

template <class T>
GroupShape shape_of(std::span<CtcTask<T>* const> members) {
  const CtcSequence<T>& any = members[0]->sequence;
  GroupShape shape{.frames = 0, .labels = 0, .classes = any.classes, .has_grad = any.grad != nullptr};
  for (const CtcTask<T>* member : members) {
    shape.frames = std::max(shape.frames, member->sequence.frames);
    shape.labels = std::max(shape.labels, member->sequence.label_count);
  }
  return shape;
}

/// In whole cache lines, since the loop's memory follows them.
int64_t bytes_of_targets(const GroupShape& shape) {
  return round_up(shape.labels * kLargestGroup * int64_t{sizeof(std::int32_t)}, 64);
}

/// Spare lanes repeat the last member.
template <class T>
void solve_group(std::span<CtcTask<T>* const> members, const CtcOptions& options, std::byte* scratch) {
  const GroupLoops<T>& table = loops<GroupLoopSet>();
  const CtcSequence<T>& any = members[0]->sequence;
  auto* const targets = reinterpret_cast<std::int32_t*>(scratch);
  Group<T> group{.shape = shape_of(members),
                 .score_stride = any.score_stride,
                 .grad_stride = any.grad_stride,
                 .blank = static_cast<std::int32_t>(blank_index(options, any.classes)),
                 .from_logits = options.from_logits,
                 .targets = targets,
                 .members = {}};
  for (int lane = 0; lane < table.lanes; ++lane) {
    const CtcSequence<T>& sequence = members[std::min<std::size_t>(lane, members.size() - 1)]->sequence;
    group.members[lane] = {.scores = sequence.scores,
                           .grad = sequence.grad,
                           .frames = sequence.frames,
                           .labels = sequence.label_count,
                           .grad_scale = static_cast<float>(sequence.grad_scale),
                           .solved = false,
                           .loss = 0};
    // Another thread could have changed a label since it was checked; it must still not index out of bounds.
    for (int64_t u = 0; u < group.shape.labels; ++u) {
      const int64_t label = u < sequence.label_count ? sequence.labels[u] : 0;
      targets[u * table.lanes + lane] =
          static_cast<std::int32_t>(std::clamp<int64_t>(label, 0, any.classes - 1));
    }
  }
  table.solve(group, reinterpret_cast<std::uintptr_t>(scratch + bytes_of_targets(group.shape)));
  for (std::size_t lane = 0; lane < members.size(); ++lane) {
    members[lane]->solved = group.members[lane].solved;
    members[lane]->loss = settled_loss<float>(options, group.members[lane].loss);
    if (members[lane]->solved) members[lane]->sequence.clear_padding();
  }
}

}  // namespace

template <class T>
void solve_in_groups(std::span<CtcTask<T>> tasks, const CtcOptions& options, const Context& context) {
  const GroupLoops<T>& table = loops<GroupLoopSet>();
  Scratch scratch(context);
  auto* const queue = scratch.take<CtcTask<T>*>(std::ssize(tasks));
  int64_t count = 0;
  for (CtcTask<T>& task : tasks)
    if (is_short(task.sequence)) queue[count++] = &task;
  // A group costs what its largest member does, so like goes with like.
  const auto larger = [](const CtcTask<T>* a, const CtcTask<T>* b) {
    return std::tuple(b->sequence.frames / 8, b->sequence.label_count, a) <
           std::tuple(a->sequence.frames / 8, a->sequence.label_count, b);
  };
  if (!std::is_sorted(queue, queue + count, larger)) std::sort(queue, queue + count, larger);

  // A last group that would be half empty is left out.
  Work work{.items = (count + table.lanes / 2 - 1) / table.lanes, .flush_subnormals = true};
  const auto members_of = [&](int64_t group) {
    const int64_t first = group * table.lanes;
    return std::span<CtcTask<T>* const>(queue + first, queue + std::min(first + table.lanes, count));
  };
  if (work.items == 0) return;
  for (int64_t group = 0; group < work.items; ++group) {
    const GroupShape shape = shape_of(members_of(group));
    work.scratch_bytes = std::max(work.scratch_bytes, bytes_of_targets(shape) + table.bytes(shape));
    work.nanoseconds_each += table.lanes * shape.frames * (8 + shape.labels + shape.classes / 3) / work.items;
  }
  parallel_for(context, work,
               [&](int64_t group, std::byte* memory) { solve_group(members_of(group), options, memory); });
}

template void solve_in_groups(std::span<CtcTask<Float16>>, const CtcOptions&, const Context&);
template void solve_in_groups(std::span<CtcTask<BFloat16>>, const CtcOptions&, const Context&);
template void solve_in_groups(std::span<CtcTask<float>>, const CtcOptions&, const Context&);

}  // namespace sternway::cpu
