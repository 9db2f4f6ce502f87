// An operator from outside the library, which Python calls by name.
#include <sternway/sternway.h>

#include <array>

namespace {

namespace sw = sternway;

/// The types and defaults of the attributes.
struct ScaleOptions {
  float factor = 1;
  float shift = 0;
};

void infer(const sw::Inference& call) {
  const sw::Tensor& x = call.inputs[0];
  if (x.rank() != 1)
    throw sw::ValueError("scale: x has shape " + to_string(x.shape()) + ", but must be a vector");
  call.outputs[0] = sw::like(x);
}

void gradient(const sw::Backward& call) {
  const ScaleOptions slope{.factor = call.attributes.as<ScaleOptions>().factor};
  call.input_grads[0] = sw::find_operator("scale")({call.output_grads[0]}, sw::Attributes(slope));
}

void kernel(const sw::KernelCall& call) {
  const sw::View& x = call.inputs[0];
  const sw::View& y = call.outputs[0];
  const auto [factor, shift] = call.attributes.as<ScaleOptions>();
  for (std::int64_t i = 0; i < x.shape[0]; ++i)
    y.data<float>()[i * y.strides[0]] = x.data<float>()[i * x.strides[0]] * factor + shift;
}

}  // namespace

extern "C" void sternway_register_operators() {
  sw::register_operator(
      {.name = "scale",
       .summary = "x * factor + shift.",
       .inputs = {{.name = "x", .in_place = true}},
       .outputs = {{.name = "out"}},
       .infer = infer,
       .gradient = gradient,
       .attribute_rules = {
           {.name = "factor", .field = sw::member<&ScaleOptions::factor>, .required = true},
           {.name = "shift", .field = sw::member<&ScaleOptions::shift>, .keyword_only = true}}});
  sw::register_kernel("scale", sw::Backend::cpu, sw::Layout::any, std::array{sw::DType::float32}, kernel);
}
