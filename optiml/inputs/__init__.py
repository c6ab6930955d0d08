"""From what people have (kernels, applications, PyTorch extensions) to a task."""
