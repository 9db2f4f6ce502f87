"""With the batch on two devices, runs the exported function in a folder and its own twin of it.

The first run exports that function and fills the compilation cache. Prints the hits and misses in the cache.
"""

import collections
import sys
from pathlib import Path

import jax
import numpy as np

from sternway.jax import ctc_loss

file = Path(sys.argv[1]) / "exported"
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_compilation_cache_dir", str(file.with_name("cache")))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
events = collections.Counter()
jax.monitoring.register_event_listener(lambda name, **_: events.update([name.rpartition("/")[2]]))

mesh = jax.make_mesh((2,), ("batch",), (jax.sharding.AxisType.Auto,))
arrays = np.zeros((4, 2, 3), np.float32), np.zeros((4, 2)), np.ones((4, 1), np.int32), np.zeros((4, 1))
arrays = jax.device_put(arrays, jax.NamedSharding(mesh, jax.P("batch")))
step = jax.jit(jax.value_and_grad(lambda *inputs: ctc_loss(*inputs).mean()))
if not file.exists():
    file.write_bytes(jax.export.export(step)(*arrays).serialize())

for function in (step, jax.jit(jax.export.deserialize(bytearray(file.read_bytes())).call)):
    loss, grad = jax.device_get(function(*arrays))
    # Three of the nine paths spell the label, and two of those have it in any one frame.
    np.testing.assert_allclose(loss, np.log(3), rtol=1e-6)
    np.testing.assert_allclose(grad, np.broadcast_to([0, -1 / 12, 1 / 12], (4, 2, 3)), atol=1e-7)
print(events["cache_hits"], events["cache_misses"])
