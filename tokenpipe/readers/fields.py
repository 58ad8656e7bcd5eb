"""Choose the field that holds the text, in a table or in a record."""

from collections.abc import Iterable

Field = str | int | None


def check_field(field: Field) -> None:
    if isinstance(field, bool) or not isinstance(field, str | int | None):
        raise TypeError(f"field is a name or a column number, not {type(field).__name__}.")
    if isinstance(field, int) and field < 0:
        raise ValueError(f"field={field} is not a column: they are numbered from 0.")


def matching_names(names: list[str], field: Field) -> list[str]:
    """The names that equal `field`. If there are none, those that differ only in case or surrounding space."""
    if field is None:
        return []
    field = str(field)  # records have no columns to count, and on the command line a name may be digits
    exact = [name for name in names if name == field]
    return exact or [name for name in names if name.strip().casefold() == field.strip().casefold()]


def choose_field(names: list[str], field: Field, location: str, advice: str = "") -> str:
    """The one name that `field` means, among a header's or a record's."""
    match matching_names(names, field):
        case [name]:
            return name
        case []:
            problem = "say which field holds the text" if field is None else f"there is no field {field!r}"
            raise ValueError(f"{location}: {problem}. Pass field= one of {format_names(names)}.{advice}")
        case several:
            raise ValueError(f"{location}: {field!r} could be any of {format_names(several)}. Rename all but one.")


def format_names(names: Iterable[str]) -> str:
    """Names as an error message shows them."""
    return str([name if len(name) <= 60 else f"{name[:60]}..." for name in names])
