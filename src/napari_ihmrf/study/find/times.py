"""When a scan was made, from the cells of its row."""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

from napari_ihmrf.errors import InputWarning, warn
from napari_ihmrf.io.user_tables import plain_name
from napari_ihmrf.study.scan import Scan

_DAYS_PER_YEAR = 365.25
_PER_YEAR = {"year": 1, "month": 12, "week": _DAYS_PER_YEAR / 7, "day": _DAYS_PER_YEAR}
_DATE = "acqtime|(scan|visit|session|study|acq|acquisition)?date"
_YEAR_FIRST = r"^(\d{4})[/.](\d\d)[/.](\d\d)"


def date_in(texts: Mapping[str, str]) -> float | None:
    """In years from 1970. The year must come first, since 01/02/2024 is ambiguous."""
    try:
        date = datetime.fromisoformat(re.sub(_YEAR_FIRST, r"\1-\2-\3", _text(texts, _DATE)))
    except ValueError:
        return None
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp() / 86_400 / _DAYS_PER_YEAR


def warn_of_unread_dates(scans: Iterable[Scan]) -> None:
    """Ages would take their place unnoticed, and whole years give a poor interval."""
    for scan in scans:
        if scan.covariates.date is None and (text := _text(scan.covariates.texts, _DATE)):
            warn(
                f"The date {text!r} of {scan.name} is not used, nor is any other in that form. "
                "Write dates as 2024-03-14. Until then, intervals come from the ages, if given.",
                InputWarning,
            )
            return


def age_in(texts: Mapping[str, str], unit: str = "year") -> float | None:
    """In years, from a number in one of BIDS's units for an age."""
    text, per_year = _text(texts, "age"), _PER_YEAR.get(unit.lower().removesuffix("s"))
    if not (per_year and re.fullmatch(r"\d+([.,]\d+)?", text)):
        return None
    return float(text.replace(",", ".")) / per_year


def _text(texts: Mapping[str, str], pattern: str) -> str:
    return next(
        (text for name, text in texts.items() if re.fullmatch(pattern, plain_name(name))), ""
    )
