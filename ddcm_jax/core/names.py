"""How identifiers and names are compared, whatever their spelling in a file."""


def identifier_key(identifier: str) -> str:
    """Normalise a zone's or a person's identifier, since spreadsheets save 12 as 12.0."""
    is_whole = identifier.endswith(".0") and identifier[:-2].lstrip("-").isdigit()
    return identifier[:-2] if is_whole else identifier


def name_key(name: str) -> str:
    """Normalise the case and spacing of a column, mode, activity, segment or parameter name."""
    return identifier_key("_".join(name.lower().split()))
