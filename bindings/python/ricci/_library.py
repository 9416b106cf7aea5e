"""Formulas that the package itself makes of the library's definitions."""

from functools import cache

from ricci._formula import Formula, formula
from ricci._recording import constant_in_graphs


@constant_in_graphs
@cache
def library_formula(text: str) -> Formula:
    return formula(text)
