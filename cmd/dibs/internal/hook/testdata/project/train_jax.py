import jax
import jax.numpy as jnp
print(jax.grad(lambda w: (w @ w).sum())(jnp.ones((512, 512))))
