"""The one way in which tokenpipe warns."""

import warnings


class TokenpipeWarning(UserWarning):
    """Tells of something that changes no result, such as slowness. A wrong result is an error, never a warning."""


def warn(message: str, stacklevel: int = 2) -> None:
    warnings.warn(message, TokenpipeWarning, stacklevel=stacklevel + 1)
