"""Units of length, as NRRD, ImageJ and OME headers spell them."""

_MM_PER_UNIT = {
    name: mm
    for mm, names in {
        1e-7: ("å", "angstrom"),
        1e-6: ("nm", "nanometer", "nanometre"),
        # With the micro sign, with the Greek letter, and as ImageJ escapes the first.
        1e-3: ("um", "µm", "μm", r"\u00b5m", "micron", "micrometer", "micrometre"),
        1.0: ("mm", "millimeter", "millimetre"),
        10.0: ("cm", "centimeter", "centimetre"),
        25.4: ("in", "inch", "inche"),
        1000.0: ("m", "meter", "metre"),
    }.items()
    for name in names
}


def mm_per_unit(unit: str) -> float | None:
    """The length of a unit in mm, or None if it is unknown. No unit, or "pixel", counts as 1 mm."""
    name = unit.strip().lower()
    # Only a unit's full name has a plural: "ms" is not metres.
    name = name.removesuffix("s") if len(name) > 3 else name
    return 1.0 if name in ("", "pixel", "voxel") else _MM_PER_UNIT.get(name)


def in_mm(units: list[str], name: str) -> tuple[list[float], str]:
    """The length of each unit in mm, and the problem if one is unknown and so counts as 1."""
    unknown = [unit for unit in units if mm_per_unit(unit) is None]
    problem = ""
    if unknown:
        problem = (
            f"{name} gives its voxel size in {unknown[0]!r}, which is not a known unit of length. "
            "Save it with a unit such as mm."
        )
    return [mm_per_unit(unit) or 1.0 for unit in units], problem
