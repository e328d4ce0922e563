"""Parse the text of a table's cell as a time, a number or a flag."""

import math
import re

TIME = re.compile(r"(\d{1,2})(?::([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?)?\s*(?:([ap])\.?m\.?)?", re.I)
# A spreadsheet runs text that begins so, unless it is a plain number or follows an apostrophe.
FORMULA_START, PLAIN_NUMBER = r"^[\s]*[=+\-@]", r"^[-+]?[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?$"
FORMULA_GUARD = re.compile(r"^'+(?=\s*[=+\-@])")
FLAGS = {"1": 1, "true": 1, "yes": 1, "y": 1, "0": 0, "false": 0, "no": 0, "n": 0}


def parse_time(text: str) -> float:
    """Minutes after midnight from 7:30, 07:30:00, 7:30 AM or 25:00."""
    match = TIME.fullmatch(text.strip())
    if not match or not (match[2] or match[4]) or int(match[1]) > (12 if match[4] else 48):
        raise ValueError(f"{text!r} is not a time such as 07:30")
    hour = int(match[1]) % 12 + 12 * (match[4].lower() == "p") if match[4] else int(match[1])
    return 60 * hour + int(match[2] or 0) + float(match[3] or 0) / 60


def parse_clock_setting(text: str) -> float:
    """Parse a time from the settings, refusing the 1050 that YAML makes of an unquoted 17:30."""
    if text.isdigit():
        raise ValueError(f"{text} is not a time such as 03:00; in YAML, put times in quotes")
    return parse_time(text)


def parse_number(text: str, decimal_mark: str | None = ".") -> float:
    """Parse a finite number. `decimal_mark` is None if the table does not show its mark."""
    if decimal_mark != "." and "." in text:
        raise ValueError(
            f"{text!r} is ambiguous: its point could be a thousands separator. "
            "Save the table with commas between its cells."
        )
    plain = text.replace("\N{MINUS SIGN}", "-")
    try:
        number = float(plain.replace(",", ".") if decimal_mark == "," else plain)
    except ValueError:
        advice = "; write 1234.5, with no thousands separator" if "," in text else ""
        raise ValueError(f"{text!r} is not a number{advice}") from None
    if not math.isfinite(number):
        raise ValueError(f"{text!r} is not a finite number")
    return number


def parse_flag(text: str) -> float:
    try:
        return FLAGS[text.lower().removesuffix(".0")]
    except KeyError:
        raise ValueError(f"{text!r} is neither 0 nor 1") from None
