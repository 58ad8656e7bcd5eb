"""Numbers that stand in the place of a token id, and are none. TorchScript reads them only as `ids.NAME`."""

UNKNOWN = -1  # the vocabulary has no token for this text, and `on_unknown` has not been applied yet
NO_TOKEN = -2  # nothing stands here
ROW = -3  # among the anchors of `Segments`: a row begins here

# In a template, the places of a row's two texts. No fill value is this low.
FIRST = -(1 << 62)
SECOND = FIRST + 1
