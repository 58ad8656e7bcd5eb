"""The operations. Each is defined in stock PyTorch, and `engine` says when a kernel runs in its place."""
