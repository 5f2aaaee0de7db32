import os

import jax

# One device for each core. This comes first, because importing gymnax starts the backend.
if jax.config.values["jax_num_cpu_devices"] < 1:
    jax.config.update("jax_num_cpu_devices", min(8, os.cpu_count() or 1))
