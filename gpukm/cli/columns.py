"""Which of a table's columns are clustered, and what the command keeps of a file."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

_AN_ID = re.compile(
    r"(.*[\W_])?(?i:id)|(?i:id)[\W_].*|.*[a-z]I[dD]|(?i:index|row|nr\.?|no\.|#|unnamed: 0(\.\d+)?)|"
)
_PERHAPS_AN_ID = re.compile(
    r"(.*[\W_])?(index|key|no|nr|number|code|zip|zipcode|postcode|phone)\.?", re.IGNORECASE
)
_FEWEST_TO_COUNT, _FEWEST_TO_RISE = 5, 10
_OTHER_NAMES = " If the model's columns have other names here, give those in order with --columns."


@dataclass
class Data:
    """`rows` is what an estimator takes, and `carried` what is written beside the labels."""

    rows: Any
    used: list[str] | None = None
    carried: Callable[[], dict[str, Any]] = dict
    left_out: list[str] = field(default_factory=list)
    weights: np.ndarray | None = None
    notes: list[str] = field(default_factory=list)
    line_of: Callable[[int], int] | None = None
    headed: bool = False
    """Whether the file names its columns."""


@dataclass(frozen=True)
class Choice:
    """The columns that were asked for; `fitted` are those that a model knows."""

    columns: Sequence[str] | None = None
    ignore: Sequence[str] | None = None
    keep: Sequence[str] | None = None
    weights: str | None = None
    fitted: Sequence[str] | None = None

    @property
    def wanted(self) -> Sequence[str]:
        """The columns to use, unless they are to be found."""
        if self.columns and {*self.columns} != {*(self.fitted or ())}:
            return self.columns
        return self.fitted or ()

    def used(self, names: list[str], numeric: Callable[[int], bool]) -> list[int]:
        keep, unwanted = self.keep or (), [*(self.ignore or ()), *filter(None, [self.weights])]
        if keep and self.wanted:
            raise ValueError("--keep has no effect, since the columns are named. Leave it out.")
        for name in (*self.wanted, *keep, *unwanted):
            if names.count(name) != 1:
                remedy = "" if name in unwanted or not self.fitted else _OTHER_NAMES
                raise ValueError(
                    f"It has {'several columns' if name in names else 'no column'} {name!r}. It "
                    f"has: {listed(names)}.{remedy}"
                )
        if self.wanted:
            places = [names.index(name) for name in dict.fromkeys(self.wanted)]
        else:
            places = [
                j
                for j, name in enumerate(names)
                if name in keep or (not _AN_ID.fullmatch(name) and numeric(j))
            ]
        if not (used := [j for j in places if names[j] not in unwanted]):
            raise ValueError(f"No column of numbers is left among {listed(names)}. Give --columns.")
        return used

    def is_guess(self, name: str) -> bool:
        """Whether a column that is used was not asked for by name."""
        return not self.wanted and name not in (self.keep or ())


def refuse_ids(columns: Iterable[tuple[str, np.ndarray, bool]]) -> None:
    """For each column: its name, its values, and whether some are written with leading zeros."""
    if doubts := {column[0]: why for column in columns if (why := _like_an_id(*column))}:
        (name, why), names = next(iter(doubts.items())), ",".join(doubts)
        more = f" So may {listed([*doubts][1:])} be." if len(doubts) > 1 else ""
        raise ValueError(
            f"The column {name!r} {why}, so it may be an id.{more} Give --ignore {names!r} or "
            f"--keep {names!r}."
        )


def _like_an_id(name: str, values: np.ndarray, zeros: bool) -> str | None:
    if not all((part == np.rint(part)).all() for part in (values[:8], values)):
        return None
    steps = np.diff(values.astype("float64"))
    if len(values) >= _FEWEST_TO_COUNT and (steps == 1).all():
        return "counts up by one"
    if len(values) >= _FEWEST_TO_RISE and (steps > 0).all():
        return "has whole numbers that only rise"
    if zeros:
        return "has leading zeros"
    if _PERHAPS_AN_ID.fullmatch(name) or (
        name.lower().endswith("id") and len(np.unique(values)) == len(values)
    ):
        return "has whole numbers and a name that ids have"
    return None


def listed(names: Sequence[str], most: int = 12) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(name or "(unnamed)" for name in names[:most]) + rest
