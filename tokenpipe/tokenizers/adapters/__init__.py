"""What fits a tokenizer to other libraries: the names of transformers, datapipes and `torch.compile`."""
