"""Regular expressions in Oniguruma's syntax, which tokenizer.json uses, as tables."""
