from tokenpipe.inputs.arrow import holds_strings, is_column, rows_of  # noqa: F401
