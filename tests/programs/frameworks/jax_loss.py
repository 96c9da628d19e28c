"""Takes the logarithm of 64 less a number: `jax_loss.py NUMBER|describe`."""

import sys

import jax
import jax.numpy as jnp


@jax.jit
def loss(rows, less):
    rest = rows * 64 - less
    return jnp.log(rest)  # @log


rows = jnp.ones(3)
if sys.argv[1] == "describe":
    from gpu_culprit.adapters.xla import kernels

    (module,) = loss.lower(rows, 1.0).compile().runtime_executable().hlo_modules()
    operations = [each for _, fused in kernels(module.to_string()) for each in fused]
    print(*{each["frames"][0]["line"] for each in operations if each["name"] == "log"})
else:
    print(loss(rows, float(sys.argv[1])))
