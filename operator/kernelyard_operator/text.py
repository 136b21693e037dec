"""String helpers that several layers share."""


def format_host_port(host: str, port: int) -> str:
    """Returns HOST:PORT, with brackets around an IPv6 address."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def replace_nul_characters(text: str) -> str:
    """Postgres cannot store NUL in a text value."""
    return text.replace("\x00", "\ufffd")
