"""What lies under `core.files`: compression, temporary files and URLs."""
