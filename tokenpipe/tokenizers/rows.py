from tokenpipe.inputs.columns import refuse_columns, without_name  # noqa: F401
from tokenpipe.inputs.ids import read_lengths  # noqa: F401
from tokenpipe.inputs.texts import Text, check_rows, read_text  # noqa: F401
