"""When a scan was made, from the cells of its row."""

import re
from datetime import UTC, datetime

from napari_ihmrf.study.find.tables import plain

_DAYS_PER_YEAR = 365.25
_PER_YEAR = {"year": 1, "month": 12, "week": _DAYS_PER_YEAR / 7, "day": _DAYS_PER_YEAR}
_DATE = "acqtime|(scan|visit|session|study|acq|acquisition)?date"


def date_in(texts: dict[str, str]) -> float | None:
    """In years from 1970. Only ISO 8601 is read, since 01/02/2024 could be either of two days."""
    try:
        date = datetime.fromisoformat(_text(texts, _DATE))
    except ValueError:
        return None
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp() / 86_400 / _DAYS_PER_YEAR


def age_in(texts: dict[str, str], unit: str = "year") -> float | None:
    """In years, from a number in one of BIDS's units for an age."""
    text, per_year = _text(texts, "age"), _PER_YEAR.get(unit.lower().removesuffix("s"))
    if not (per_year and re.fullmatch(r"\d+([.,]\d+)?", text)):
        return None
    return float(text.replace(",", ".")) / per_year


def _text(texts: dict[str, str], pattern: str) -> str:
    return next((text for name, text in texts.items() if re.fullmatch(pattern, plain(name))), "")
