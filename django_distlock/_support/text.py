"""Any string as bytes and back. A name from a file system or from JSON may hold a surrogate."""


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def decode(raw: bytes) -> str:
    return raw.decode("utf-8", "surrogatepass")
