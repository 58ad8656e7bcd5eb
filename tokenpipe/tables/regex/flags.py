"""How a search reports its matches: with these bits for each byte of the text.

As in `tokenizers`, no empty match touches another match, and an empty text has none.
"""

OPENS = 1  # a match begins here. It is empty unless the byte is also INSIDE
INSIDE = 2
EMPTY_AFTER = 4  # of a segment's last byte: an empty match follows it. On other bytes it means nothing
