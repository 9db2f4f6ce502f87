// softmax, log_softmax, logsumexp and their gradients. Operand 1, `a`, is the input or the forward result.
// Operand 2, `b`, is the upstream gradient.

/// Long slices are cut into parts: one launch measures the parts, and a second merges them and writes.
enum { kWholeSlices, kMeasureParts, kFinishParts };

INLINE Totals merge_parts(global const Totals* parts, long count, Team team, local Vector* shared) {
  Totals totals = {(Vector)(-INFINITY), (Vector)0};
  for (long i = team.member; i < count; i += team.size) totals.max = LARGER(parts[i].max, totals.max);
  totals.max = reduce_team(totals.max, true, team, shared);
  for (long i = team.member; i < count; i += team.size) {
    const Totals part = parts[i];
    totals.sum += part.max == totals.max ? part.sum : part.sum * exp_of(part.max - shift_of(totals.max));
  }
  totals.sum = reduce_team(totals.sum, false, team, shared);
  return totals;
}

INLINE void write_results(int rule, Totals totals, Slice out, Slice a, Slice b, Span span) {
  const Vector shift = shift_of(totals.max);
  const Vector sum = totals.max == (Real)INFINITY ? (Vector)NAN : totals.sum;
  if (rule == kLogSoftmax) {
    // Two subtractions, because at a large offset shift + log_sum would round log_sum away.
    const Vector log_sum = log(sum);
    FOR_SPAN(i, span) write_slice(out, span, i, (read_slice(a, span, i, 0) - shift) - log_sum);
  } else if (rule == kSoftmaxGrad || rule == kLogSoftmaxGrad) {
    FOR_SPAN(i, span) {
      const Vector y = read_slice(a, span, i, 0);
      const Vector y_grad = read_slice(b, span, i, 0);
      write_slice(out, span, i,
                  rule == kSoftmaxGrad ? y * (unmasked(y, y_grad) - sum) : y_grad - exp_of(y) * sum);
    }
  } else {
    Vector scale = 1;
    if (rule == kLogsumexpGrad) {
      scale =
          load_vector(b.buffer, b.start, b.lane_stride, span.slices > 0 ? span.slices : LANES, b.dtype, 0);
    }
    write_softmax(out, a, span, shift,
                  rule == kSoftmax ? scale / sum
                  : sum == 0       ? unmasked(sum, scale) * 0
                                   : scale / sum);
  }
}

INLINE void run_stage(int stage, const SlicePlan* plan, global uchar* out_buffer, global uchar* a_buffer,
                      global uchar* b_buffer, global Totals* parts, local Vector* shared) {
  const Team team = team_of(TEAM_SIZE(plan->team), plan->across);
  const long width = plan->across ? LANES : 1;
  const long columns = plan->across ? (plan->nest.shape[0] + LANES - 1) / LANES : plan->nest.shape[0];
  const long4 strides = vload4(0, plan->strides);
  const long4 lanes = plan->across ? strides_of(&plan->nest, 0) : strides;
  for (long turn = 0; turn < TURNS(plan->turns); ++turn) {
    // A team beyond the end has nothing to read, but still takes part in the barriers.
    const bool live = unit_of(team, turn, TURNS(plan->turns)) < plan->units;
    long index = live ? unit_of(team, turn, TURNS(plan->turns)) : 0;
    const long column = take_digit(&index, columns);
    const long part = stage == kWholeSlices ? 0 : take_digit(&index, plan->parts);
    const long4 at = locate(&plan->nest, 1, index) + column * width * strides_of(&plan->nest, 0);
    const Slice out = {out_buffer, at.s0, strides.s0, lanes.s0, plan->dtype};
    const Slice a = {a_buffer, at.s1, strides.s1, lanes.s1, plan->dtype};
    const Slice b = {b_buffer, at.s2, strides.s2, lanes.s2, plan->dtype};
    const long begin = part * plan->part_length;
    const Span span = span_of(team, begin, live ? SMALLER(begin + plan->part_length, plan->length) : 0,
                              plan->across ? lanes_within(plan->nest.shape[0] - column * LANES) : 0);

    const long first_part = (index * columns + column) * plan->parts;
    const Totals totals = stage == kFinishParts ? merge_parts(parts + first_part, plan->parts, team, shared)
                                                : measure(plan->rule, a, b, span, team, shared);
    if (!live) continue;
    if (stage == kMeasureParts) {
      if (team.member == 0) parts[first_part + part] = totals;
    } else if (plan->rule != kLogsumexp) {
      write_results(plan->rule, totals, out, a, b, span);
    } else if (team.member == 0 && part == 0) {
      store_vector(out.buffer, out.start, out.lane_stride, LARGER(span.slices, 1), out.dtype,
                   shift_of(totals.max) + log(totals.sum));
    }
  }
}

#define STAGE_KERNEL(name, stage)                                                                          \
  KERNEL name(SlicePlan plan, global uchar* out, global uchar* a, global uchar* b, global Totals* parts) { \
    local Vector shared[GROUP];                                                                            \
    run_stage(stage, &plan, out, a, b, parts, shared);                                                     \
  }

STAGE_KERNEL(map_slices, kWholeSlices)
STAGE_KERNEL(measure_parts, kMeasureParts)
STAGE_KERNEL(finish_parts, kFinishParts)
