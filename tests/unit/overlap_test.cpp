// The searches among many views, against a comparison of every pair.
#include "base/overlap.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <list>
#include <random>
#include <vector>

#include "tensor/watch.h"

namespace sternway {
namespace {

/// Short runs of bytes, some empty, stepped or reversed, in one or two buffers of the CPU or of a plug-in.
std::vector<View> random_views(std::mt19937& random, Device device) {
  static std::array<std::byte, 200> memory{};
  const auto below = [&](unsigned bound) { return static_cast<std::int64_t>(random() % bound); };
  std::vector<View> views(static_cast<std::size_t>(below(9)));
  for (View& view : views)
    view = {&memory[8 * below(2)],
            20 + below(60),
            DType::uint8,
            device,
            {below(7)},
            {below(3) > 0 ? 1 : below(5) - 2}};
  return views;
}

TEST(Overlap, SearchesAgreeWithEveryPair) {
  const auto certain = [](const View& a, const View& b) {
    return may_overlap(a, b) && (a.data() == b.data() || (a.is_contiguous() && b.is_contiguous()));
  };
  std::mt19937 random(1);
  std::array<int, 2> outcomes{};
  for (int round = 0; round < 5000; ++round) {
    const auto views = random_views(random, round % 2 == 0 ? kCpu : Device{static_cast<Backend>(7)});
    std::vector<const View*> pointers{nullptr};
    ViewSet earlier;
    bool any = false;
    for (auto view = views.begin(); view != views.end(); earlier.insert(*view++)) {
      pointers.push_back(&*view);
      any = any || std::any_of(views.begin(), view, [&](const View& other) { return certain(other, *view); });
      ASSERT_EQ(
          earlier.may_overlap(*view),
          std::any_of(views.begin(), view, [&](const View& other) { return may_overlap(other, *view); }))
          << "round " << round;
    }
    const auto found = find_certain_overlap(pointers);
    ASSERT_EQ(found.has_value(), any) << "round " << round;
    ASSERT_TRUE(!found ||
                (found->first < found->second && certain(*pointers[found->first], *pointers[found->second])));
    ++outcomes[any ? 1 : 0];
  }
  EXPECT_GT(std::min(outcomes[0], outcomes[1]), 500);
}

TEST(Overlap, AWatchSeesTheLaterWritesToItsBytesThroughAnyTensor) {
  struct Watched {
    Tensor tensor;
    detail::Watch watch{tensor};
    bool hit = false;
  };
  std::mt19937 random(1);
  const auto below = [&](unsigned bound) { return static_cast<std::int64_t>(random() % bound); };
  const Tensor memory = Tensor::empty({1000}, DType::uint8);
  std::list<Watched> all;
  std::array<int, 2> outcomes{};
  for (int round = 0; round < 5000; ++round) {
    const View part{memory.view().buffer,    200 + below(600), DType::uint8, kCpu,
                    {below(2U << below(6))}, {below(5) - 2}};
    const std::int64_t source = below(40);
    const Tensor tensor = source == 0                  ? memory
                          : source < 8 && !all.empty() ? all.back().tensor
                                                       : Tensor::borrow(part);
    if (below(3) > 0) {
      all.push_back({tensor});
    } else {
      tensor.mark_modified();
      const auto& data = detail::TensorAccess::data(tensor);
      for (Watched& each : all) {
        each.hit = each.hit || detail::TensorAccess::data(each.tensor) == data ||
                   may_overlap(each.tensor.view(), tensor.view());
      }
    }
    if (std::ssize(all) <= below(40)) continue;
    const auto leaving = std::next(all.begin(), below(all.size()));
    ASSERT_EQ(leaving->watch.saw_write(), leaving->hit) << "round " << round;
    ++outcomes[leaving->hit ? 1 : 0];
    all.erase(leaving);
  }
  EXPECT_GT(std::min(outcomes[0], outcomes[1]), 500);
}

}  // namespace
}  // namespace sternway
