"""Arrays in, arrays out: jaxstrat's numerical core, in pure JAX.

Functions here handle one chain or one start; callers add `vmap`. Rows lie on the last axis.
"""
