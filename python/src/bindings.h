#pragma once

#include "exchange/owners.h"

namespace sternway::python {

void bind_align(nb::module_& module);
void bind_blocks(nb::module_& module);
void bind_ctc_decoder(nb::module_& module);
void bind_decode(nb::module_& module);
void bind_ngram_model(nb::module_& module);
void bind_operators(nb::module_& module);
void bind_plugins(nb::module_& module);
void bind_protocols(nb::module_& module);
void bind_runtime(nb::module_& module);
void bind_torch_threads(nb::module_& module);
void bind_values(nb::module_& module);
void bind_xla(nb::module_& module);

}  // namespace sternway::python
