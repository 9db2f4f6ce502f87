/* A whole plug-in with the basic kernels only. Its device, "example:0", is host memory and plain loops, each
 * of which a port replaces with a call to its driver or kernel library. docs/plugins.md walks through it. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sternway/plugin.h>
#include <string.h>

/* ---- Devices ---- */

static sternway_status count_devices(void* state, int32_t* count, sternway_error* error) {
  *count = 1;
  return STERNWAY_OK;
}

/* This device finishes each call before it returns. One with a queue waits for it here. */
static sternway_status synchronize(const sternway_context* context, sternway_error* error) {
  return STERNWAY_OK;
}

/* ---- Memory. A buffer is any handle: the host keeps offsets beside it, and never adds them to it. ---- */

typedef struct buffer {
  void* block;
  unsigned char* bytes; /* the first 64-byte boundary in `block` */
} buffer;

static unsigned char* bytes_of(sternway_buffer handle, int64_t offset) {
  return ((buffer*)handle)->bytes + offset;
}

static sternway_status allocate(const sternway_context* context, size_t bytes, sternway_buffer* handle,
                                sternway_error* error) {
  buffer* made = malloc(sizeof *made);
  void* block = made != NULL && bytes < SIZE_MAX / 2 ? malloc(bytes + 63) : NULL;
  if (block == NULL) {
    char text[64];
    free(made);
    snprintf(text, sizeof text, "there is no room for %zu bytes", bytes);
    return sternway_fail(error, STERNWAY_OUT_OF_MEMORY, text);
  }
  made->block = block;
  made->bytes = (unsigned char*)block + (-(uintptr_t)block & 63);
  *handle = made;
  return STERNWAY_OK;
}

static sternway_status release(const sternway_context* context, sternway_buffer handle, size_t bytes,
                               sternway_error* error) {
  free(((buffer*)handle)->block);
  free(handle);
  return STERNWAY_OK;
}

/* ---- Copies ---- */

static sternway_status to_device(const sternway_context* context, sternway_buffer target, int64_t offset,
                                 const void* source, size_t bytes, sternway_error* error) {
  memcpy(bytes_of(target, offset), source, bytes);
  return STERNWAY_OK;
}

static sternway_status to_host(const sternway_context* context, void* target, sternway_buffer source,
                               int64_t offset, size_t bytes, sternway_error* error) {
  memcpy(target, bytes_of(source, offset), bytes);
  return STERNWAY_OK;
}

/* ---- Reading views ---- */

/* Elements that lie a fixed number of bytes apart. */
typedef struct line {
  unsigned char* first;
  int64_t step;
  sternway_dtype dtype;
} line;

/* Line `index` of those that run along `axis`, counted in row-major order over the other axes. */
static line line_of(const sternway_view* view, int axis, int64_t index) {
  int64_t elements = 0;
  for (int other = view->rank - 1; other >= 0; --other) {
    if (other == axis) continue;
    elements += index % view->shape[other] * view->strides[other];
    index /= view->shape[other];
  }
  return (line){bytes_of(view->buffer, view->offset + elements * view->element_size),
                view->strides[axis] * view->element_size, view->dtype};
}

/* One text serves float32 and float64: arithmetic in double, rounded on the way out. */
static double load(line from, int64_t i) {
  const void* element = from.first + i * from.step;
  return from.dtype == STERNWAY_FLOAT64 ? *(const double*)element : *(const float*)element;
}

static void store(line to, int64_t i, double value) {
  void* element = to.first + i * to.step;
  if (to.dtype == STERNWAY_FLOAT64) {
    *(double*)element = value;
  } else {
    *(float*)element = (float)value;
  }
}

/* ---- Kernels ---- */

static sternway_status copy(const sternway_call* call, sternway_error* error) {
  const sternway_view* y = call->outputs[0];
  const int last = y->rank - 1;
  for (int64_t index = 0; index < y->count / y->shape[last]; ++index) {
    const line from = line_of(call->inputs[0], last, index);
    const line to = line_of(y, last, index);
    for (int64_t i = 0; i < y->shape[last]; ++i)
      memcpy(to.first + i * to.step, from.first + i * from.step, (size_t)y->element_size);
  }
  return STERNWAY_OK;
}

/* A kernel's user data. */
typedef struct operation {
  const char* name;
  double (*apply)(double a, double b);
} operation;

/* Broadcasting needs no code: the host gives a repeated input a stride of 0. */
static sternway_status elementwise(const sternway_call* call, sternway_error* error) {
  const operation* op = call->user_data;
  const sternway_view* y = call->outputs[0];
  const int last = y->rank - 1;
  for (int64_t index = 0; index < y->count / y->shape[last]; ++index) {
    const line a = line_of(call->inputs[0], last, index);
    const line b = line_of(call->inputs[call->input_count - 1], last, index);
    const line to = line_of(y, last, index);
    for (int64_t i = 0; i < y->shape[last]; ++i) store(to, i, op->apply(load(a, i), load(b, i)));
  }
  return STERNWAY_OK;
}

/* By halves, so that the rounding error of a sum grows with the logarithm of its length. */
static double folded(const operation* op, line x, int64_t first, int64_t count) {
  if (count == 1) return load(x, first);
  const int64_t half = count / 2;
  return op->apply(folded(op, x, first, half), folded(op, x, first + half, count - half));
}

/* Whichever axes the user reduces, x arrives as [outer, length, inner] and y as [outer, 1, inner]. */
static sternway_status reduce(const sternway_call* call, sternway_error* error) {
  const sternway_view* x = call->inputs[0];
  const sternway_view* y = call->outputs[0];
  for (int64_t index = 0; index < y->count; ++index)
    store(line_of(y, 1, index), 0, folded(call->user_data, line_of(x, 1, index), 0, x->shape[1]));
  return STERNWAY_OK;
}

static double sum_of(double a, double b) { return a + b; }
static double difference_of(double a, double b) { return a - b; }
static double product_of(double a, double b) { return a * b; }
static double exp_of(double a, double b) { return exp(a); }
static double log_of(double a, double b) { return log(a); }
/* Not fmax, which would hide a NaN. */
static double larger_of(double a, double b) { return a > b || isnan(a) ? a : b; }

/* ---- Starting ---- */

static sternway_status add_kernel(const sternway_host* host, const char* name, uint64_t dtypes,
                                  sternway_kernel_function function, void* user_data, sternway_error* error) {
  const sternway_kernel kernel = {
      .size = sizeof kernel, .name = name, .dtypes = dtypes, .function = function, .user_data = user_data};
  return host->register_kernel(host, &kernel, error);
}

static sternway_status start(const sternway_host* host, void** state, sternway_error* error) {
  static operation maps[] = {{"add", sum_of},
                             {"subtract", difference_of},
                             {"multiply", product_of},
                             {"exp", exp_of},
                             {"log", log_of}};
  static operation reductions[] = {{"reduce_max", larger_of}, {"reduce_sum", sum_of}};
  const uint64_t reals = STERNWAY_DTYPE_BIT(STERNWAY_FLOAT32) | STERNWAY_DTYPE_BIT(STERNWAY_FLOAT64);

  sternway_status status = add_kernel(host, "copy", STERNWAY_ALL_DTYPES, copy, NULL, error);
  for (size_t i = 0; status == STERNWAY_OK && i < sizeof maps / sizeof *maps; ++i)
    status = add_kernel(host, maps[i].name, reals, elementwise, &maps[i], error);
  for (size_t i = 0; status == STERNWAY_OK && i < sizeof reductions / sizeof *reductions; ++i)
    status = add_kernel(host, reductions[i].name, reals, reduce, &reductions[i], error);
  return status;
}

sternway_status sternway_plugin_entry(uint32_t host_version, const sternway_plugin** plugin,
                                      sternway_error* error) {
  static const sternway_device_table devices = {
      .size = sizeof devices, .count = count_devices, .synchronize = synchronize};
  static const sternway_memory_table memory = {
      .size = sizeof memory, .allocate = allocate, .release = release};
  static const sternway_copy_table copies = {
      .size = sizeof copies, .to_device = to_device, .to_host = to_host};
  static const sternway_plugin table = {.size = sizeof table,
                                        .version = STERNWAY_PLUGIN_VERSION,
                                        .name = "example",
                                        .flags = STERNWAY_PLUGIN_THREAD_SAFE,
                                        .start = start,
                                        .devices = &devices,
                                        .memory = &memory,
                                        .copies = &copies};
  *plugin = &table;
  return STERNWAY_OK;
}
