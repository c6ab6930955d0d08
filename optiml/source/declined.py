from optiml.core.errors import OptimlError


class Declined(OptimlError):
    """A rewrite is illegal or pointless here. The message says why, as a clause: "it calls __syncthreads"."""
