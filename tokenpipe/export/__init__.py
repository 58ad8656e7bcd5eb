"""Save a tokenizer, a collator or a model that holds one as a file that runs without tokenpipe."""

from tokenpipe.export.routes import onnx, program, torchscript

__all__ = ["onnx", "program", "torchscript"]
