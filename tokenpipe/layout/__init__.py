"""From rows of ids to a batch: call options, templates, truncation, padding, packing and masking."""
