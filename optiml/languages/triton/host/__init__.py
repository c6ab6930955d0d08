"""Running the user's Python on a device's buffers. Only workers import this, and with it PyTorch and Triton."""
