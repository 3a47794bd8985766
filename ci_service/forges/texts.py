"""Text, cut to what a forge takes."""


def shortened(text: str, limit: int) -> str:
    text = text.encode(errors="replace").decode()
    return text if len(text) <= limit else text[: limit - 1] + "…"


def within_bytes(text: str, limit: int) -> str:
    data = text.encode(errors="replace")
    return data.decode() if len(data) <= limit else data[: limit - 3].decode(errors="ignore") + "…"


def one_line(text: str, limit: int) -> str:
    """GitHub refuses a description with any character above U+FFFF."""
    return "".join(char if ord(char) <= 0xFFFF else "\ufffd" for char in shortened(" ".join(text.split()), limit))
