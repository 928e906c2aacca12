"""A scorecard as one SELECT. Users' text enters it only by `_name` and `_literal`."""

from collections.abc import Mapping, Sequence
from itertools import compress, count
from typing import Any

import numpy as np
import pandas as pd

from .._base.messages import show, some
from .._data.tables.cells import kind_of, to_float
from .._data.tables.spellings import float32_twins, spellings_of
from .._data.tables.text import MISSING
from .._estimators.base import model_of
from .._scorecard.bins import Bins
from .._scorecard.estimators import find_scorecard
from .._scorecard.model import ScorecardModel

#: Of more terms than this, those with no effect get no column: engines have limits.
_MAX_TERMS = 1000
#: PostgreSQL cuts a name to this many bytes, and MySQL's views allow one more.
_NAME_BYTES = {"postgres": 63, "mysql": 64}
#: These lack time spans, and cast what they cannot read without an error.
_LENIENT = ("sqlite", "mysql")
_SPACES = tuple(code for code in range(0x3001) if chr(code).isspace())
_BLANK = r"^[\pZ\t-\r\x1c-\x1f\x85]*$"
#: A whole number with more digits than a float has is left to be compared as text.
_NUMBER = "'^ *[-+]?([0-9]{{1,15}}|[0-9]*[.][0-9]+)([eE][-+]?[0-9]+)? *$'"
_FRACTION = "CAST(SUBSTR({x}, 20) AS REAL) * (SUBSTR({x}, 20, 1) = '.')"
#: For a cell {x}: its {text}, free of any collation; whether it is blank; whether it is
#: stored as a number or a boolean; the number that it spells, or NULL; and its time, as
#: whole seconds plus their fraction, which rounds as in `to_floats`.
_DIALECTS = {
    "sqlite": (
        "CAST({x} AS TEXT) COLLATE BINARY",
        f"TRIM({{text}}, CHAR{_SPACES}) = ''",
        "TYPEOF({x}) IN ('integer', 'real')",
        "CASE WHEN CAST({x} AS NUMERIC) = {x} THEN CAST({x} AS NUMERIC) END",
        # JULIANDAY stops at milliseconds, and would take a number or 'now' for a date.
        "CASE WHEN {x} GLOB '[0-9][0-9][0-9][0-9]-*' THEN ROUND((JULIANDAY({x}) - "
        f"2440587.5) * 86400 - {_FRACTION}) + {_FRACTION} END",
    ),
    "duckdb": (
        'CAST({x} AS TEXT) COLLATE "binary"',
        f"{{text}} ~ '{_BLANK}'",
        "TYPEOF({x}) ~ '(BOOLEAN|DECIMAL|DOUBLE|FLOAT|[A-Z]*INT).*'",
        f"CASE WHEN {{text}} ~ {_NUMBER} THEN CAST({{text}} AS FLOAT8) END",
        "FLOOR(EPOCH({x})) + "
        "(EPOCH_US({x}) - CAST(FLOOR(EPOCH({x})) AS BIGINT) * 1000000) / 1e6",
    ),
    "postgres": (
        'CAST({x} AS TEXT) COLLATE "C"',
        "{text} ~ E'^[" + "".join(rf"\\u{code:04x}" for code in _SPACES) + "]*$'",
        "PG_TYPEOF(COALESCE({x}, NULL))::TEXT ~ '^(bool|.*int|numeric|real|double)'",
        f"CASE WHEN {{text}} ~ {_NUMBER} THEN CAST({{text}} AS FLOAT8) END",
        # LEAST keeps an infinite date from becoming NaN.
        "FLOOR(EXTRACT(EPOCH FROM {x}))::FLOAT8 + "
        "LEAST(EXTRACT(EPOCH FROM {x}) - FLOOR(EXTRACT(EPOCH FROM {x})), 1)::FLOAT8",
    ),
    "mysql": (
        "CONVERT({x} USING utf8mb4)",
        f"{{text}} REGEXP _utf8mb4 X'{_BLANK.encode().hex()}'",
        "CHARSET({x}) = 'binary'",
        f"CASE WHEN {{text}} REGEXP {_NUMBER} THEN CAST({{text}} AS DOUBLE) END",
        "CASE WHEN {text} REGEXP '^[0-9]{{4}}-..-..([ T][0-9:.]+)?$' THEN "
        "TO_SECONDS({x}) - 62167219200 + MICROSECOND({x}) / 1e6 END",
    ),
}


def to_sql(
    card: Any, table: str | Sequence[str], *, dialect: str, keep: Sequence[str] = ()
) -> str:
    """Write a scorecard as one ``SELECT``, which scores each row of a table.

    The table needs the columns that have an effect, under exactly their names, with
    NULL for a missing value. A cell that should be a number or an ISO date, and is not,
    gives its row a NULL output in SQLite and MySQL, and is an error elsewhere.

    Parameters
    ----------
    card : ScorecardClassifier or ScorecardRegressor
        Fitted: bare, or inside a search or a ``FrozenEstimator``.
    table : str or sequence of str
        The name of a table or view, such as ``"risk.loans"``. Each part between dots is
        quoted. If a part holds a dot, pass the parts in a list.
    dialect : {"sqlite", "duckdb", "postgres", "mysql"}
        SQLite must be 3.35 or later. "mysql" is tested on MariaDB.
    keep : sequence of str, optional
        Columns of the table to put first in the result, such as its key.

    Returns
    -------
    str
        The query gives ``output``; the ``probability`` of ``classes_[1]``, or the
        ``prediction``; the ``intercept``; and each term under its column's name, or a
        pair's two joined by " & ". A name that is taken gets "_" added, and one
        that is too long for the engine is cut, and numbered if need be. With
        `points`, their total ``points`` precedes the intercept, and the intercept and
        the terms are in whole points.

    Examples
    --------
    >>> import sqlite3
    >>> import pandas as pd
    >>> from sklearn.datasets import load_iris
    >>> from epiattn_sklearn import ScorecardClassifier, to_sql
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> card = ScorecardClassifier(random_state=0).fit(X, y == 2)
    >>> database = sqlite3.connect(":memory:")
    >>> _ = X.to_sql("flowers", database)
    >>> query = to_sql(card, "flowers", dialect="sqlite", keep=["index"])
    >>> list(pd.read_sql(query, database))[:4]
    ['index', 'output', 'probability', 'intercept']
    >>> database.close()
    """
    model = model_of(find_scorecard(card, "to_sql"))
    dialect = {"postgresql": "postgres", "mariadb": "mysql"}.get(dialect, dialect)
    if dialect not in _DIALECTS:
        raise ValueError(
            f"The dialect {show(dialect)} is not verified. Pass one of "
            f"{some([*_DIALECTS], 4)}, or score outside the database with to_onnx."
        )
    parts = table.split(".") if isinstance(table, str) else table
    if not _are_names(parts) or not 1 <= len(parts) <= 3:
        raise ValueError(
            f"table must be a name such as 'loans' or 'risk.loans', got {show(table)}."
        )
    keep = [keep] if isinstance(keep, str) else keep
    if not _are_names(keep):
        raise ValueError(f"keep must be a list of names of columns, got {show(keep)}.")
    return _Query(model, dialect).write(parts, keep)


def _are_names(names: Any) -> bool:
    is_list = isinstance(names, list | tuple | pd.Index)
    return is_list and all(isinstance(name, str) and name for name in names)


class _Query:
    """Builds the query from the inside: the cells, then the terms, then their sum."""

    def __init__(self, model: ScorecardModel, dialect: str) -> None:
        self.model, self.dialect = model, dialect
        self.double = "FLOAT8" if dialect == "postgres" else "DOUBLE"
        self.cells: dict[str, str] = {}
        #: Tests for cells that cannot be read, which make a row's output NULL.
        self.faults: list[tuple[str, str]] = []

    def write(self, table: Sequence[str], keep: Sequence[str]) -> str:
        """Return the text of the query."""
        model, names = self.model, self.model.schema.names
        tables = model.tables if len(model.tables) <= _MAX_TERMS else model.active
        used = {j for t in model.active for j in t.columns}.union(model.roles.offsets)
        fold = self._cut if self.dialect == "postgres" else str.lower
        first: dict[str, str] = {}
        for j in sorted(used):
            if (other := first.setdefault(fold(names[j]), names[j])) != names[j]:
                raise ValueError(
                    f"This engine takes {other!r} and {names[j]!r} for one column. "
                    "Rename one, and fit again."
                )
            self._read(j)
        scale, intercept, kind = model.scale, model.intercept, self.double
        if scale:
            tables = [t._replace(effect=scale.whole(t.effect)) for t in tables]
            intercept = scale.whole(intercept, total=True)
            kind = "SIGNED" if self.dialect == "mysql" else "BIGINT"
        terms = [(t.columns, self._lookup(t.bins, t.effect)) for t in tables]
        terms += [((j,), f"cell_{j}") for j in model.roles.offsets]
        each = {f"term_{k}": term for k, (_, term) in enumerate(terms)}
        added = [name for name, term in each.items() if term not in ("0", "0.0")]
        each["base"] = _number(intercept.item())
        each = {name: f"CAST({term} AS {kind})" for name, term in each.items()}
        # Inner names are our own, since engines fold the case of names or cut them.
        kept = {f"kept_{k}": f"t.{self._name(name)}" for k, name in enumerate(keep)}
        kept["void"] = _case(self.faults, "0")
        query = _select(kept | self.cells, ".".join(map(self._name, table)) + " AS t")
        query = _select({name: name for name in kept} | each, f"({query}) AS cells")
        total = " + ".join([*added, "void", "base"])
        query = f"SELECT *, {total} AS total\nFROM ({query}) AS terms"

        result = "prediction" if model.objective.classes is None else "probability"
        output, points = "total", {}
        if scale:
            even, unit = (
                f"CAST({_number(v)} AS {self.double})" for v in (scale.even, scale.unit)
            )
            output, points = f"(({even} - total) * {unit})", {"points": "total"}
        ours = {
            "output": output,
            result: self._link(output),
            **points,
            "intercept": "base",
        }
        chosen = dict(zip(keep, kept, strict=False)) | ours
        taken = {self._cut(name).lower() for name in chosen}
        if len(taken) < len(keep) + len(ours):
            raise ValueError(
                f"keep repeats a name, or holds one of {some([*ours])}. Rename it in "
                "a view."
            )
        for k, (columns, _) in enumerate(terms):
            whole = " & ".join(names[j] for j in columns)
            tries = (self._cut(whole, n) for n in count())
            name = next(name for name in tries if name and name.lower() not in taken)
            taken.add(name.lower())
            chosen[name] = f"term_{k}"
        chosen = {self._name(name): value for name, value in chosen.items()}
        return _select(chosen, f"({query}) AS sums")

    def _cut(self, name: str, repeats: int = 0) -> str:
        """Mark a name that is repeated, and shorten it to what the engine holds."""
        data, mark = _writable(name).encode(), "_" * repeats
        most = _NAME_BYTES.get(self.dialect, len(data) + repeats)
        if repeats and len(data) + repeats > most:
            mark = f"_{repeats}"
        return data[: most - len(mark)].decode(errors="ignore") + mark

    def _name(self, name: str) -> str:
        quote = "`" if self.dialect == "mysql" else '"'
        return quote + _writable(name).replace(quote, 2 * quote) + quote

    def _literal(self, text: str) -> str:
        """Quote text, whatever the server's settings for backslashes and encodings."""
        quoted = "'" + _writable(text).replace("'", "''") + "'"
        if self.dialect == "mysql" and ("\\" in text or not text.isascii()):
            return f"X'{text.encode().hex()}'"
        if self.dialect == "postgres" and "\\" in text:
            return "E" + quoted.replace("\\", "\\\\")
        return quoted

    def _link(self, output: str) -> str:
        # PostgreSQL's EXP fails beyond these. LEAST would lose a missing offset's NULL.
        held = _case([(f"{output} < -700", "-700"), (f"{output} > 700", "700")], output)
        links = {"identity": output, "log": f"EXP({held})"}
        return links.get(self.model.objective.link_name, f"1 / (1 + EXP(-{held}))")

    def _read(self, j: int) -> None:
        """Add a column as the model reads it, or with NULL where it cannot."""
        name, rule = self.model.schema.names[j], self.model.schema.columns[j]
        kinds = {kind_of(level) for level in rule.levels or ()} or {rule.kind}
        if rule.unit or rule.notation != "plain":
            raise ValueError(
                f"Column {name!r} was text in fit, in a notation that a database would "
                "misread. Convert it with pandas.to_numeric or to_datetime, and fit "
                "again."
            )
        if kinds == {"span"} and self.dialect in _LENIENT:
            raise ValueError(
                f"Column {name!r} holds time spans, which this engine lacks. Convert "
                "it to a number of days or seconds, and fit again."
            )
        # With its table, or SQLite takes an unknown column for text.
        x, rules = f"t.{self._name(name)}", _DIALECTS[self.dialect]
        text = rules[0].format(x=x)
        blank, typed, spelled, seconds = (r.format(x=x, text=text) for r in rules[1:])
        word, number = f"LOWER(TRIM({text}))", f"CAST({x} AS {self.double})"
        if kinds in ({"date"}, {"span"}):
            cell = seconds
        elif rule.levels:
            if any(not isinstance(cell, str) for cell in spellings_of(rule.levels)):
                # Among texts only a stored number counts: '7' is not the level '007'.
                tests = [(f"NOT ({typed})", "NULL")] * ("text" in kinds)
                tests += [(f"{word} = 'true'", "1"), (f"{word} = 'false'", "0")]
                self.cells[f"number_{j}"] = _case(tests, spelled)
            # Apart from the cell, since engines compute a cell anew for each bin.
            self.cells[f"blank_{j}"] = f"({blank} OR {typed} AND {word} = 'nan')"
            padded = [v for v in spellings_of(rule.levels) if str(v).endswith(" ")]
            if padded and self.dialect == "postgres":
                # A cast strips the spaces of a CHAR(n), which a driver keeps.
                whole = f"CONCAT({x})"
                text = _case([(self._is_in(whole, padded), whole)], text)
            cell = f"CAST({text} AS BINARY)" if self.dialect == "mysql" else text
        elif self.dialect in _LENIENT:
            cell = _case([(typed, number)], spelled)
        else:
            cell = f"NULLIF({number}, 'NaN'::FLOAT8)"
        self.cells[f"cell_{j}"] = cell
        if self.dialect in _LENIENT and (cell == seconds or not rule.levels):
            is_missing = f"{blank} OR {self._is_in(word, sorted(MISSING))}"
            self.faults.append((f"({cell}) IS NULL AND NOT ({is_missing})", "NULL"))

    def _is_in(self, cell: str, values: Sequence[Any]) -> str:
        each = (self._literal(v) if isinstance(v, str) else _number(v) for v in values)
        return f"{cell} IN ({', '.join(each)})" if values else "FALSE"

    def _tests(self, bins: Bins) -> tuple[list[tuple[str, int]], int]:
        """Return tests to try in turn, each with its bin, and the bin of all else."""
        j, n_plain, schema = bins.column, bins.n_plain, self.model.schema
        cell, number = f"cell_{j}", f"number_{j}"
        blank = f" OR blank_{j}" * (f"blank_{j}" in self.cells)
        found = [(f"{cell} IS NULL{blank}", bins.n_bins - 1)]
        if bins.pools is None:
            twins = float32_twins(bins.codes).items()
            for place, value in enumerate(bins.codes.tolist(), n_plain):
                own = [value, *(twin for twin, of in twins if of == [value])]
                found.append((self._is_in(cell, own), place))
            below = [f"{cell} < {_number(edge)}" for edge in bins.edges]
            return [*found, *zip(below, range(n_plain), strict=False)], n_plain - 1
        # The model itself says in which bin each spelling falls.
        cells = spellings_of(schema.levels[j] or [])
        places = bins.locate(schema.encode_cells(j, cells))
        for place in range(n_plain):
            own = list(compress(cells, places == place))
            texts = [v for v in own if isinstance(v, str)]
            test = self._is_in(cell, texts or own)
            if number in self.cells:
                numbers = self._is_in(number, [v for v in own if type(v) is not str])
                test = f"{numbers} OR {number} IS NULL AND {test}"
            found.append((test, place))
        return found, n_plain

    def _lookup(self, bins: Sequence[Bins], effect: np.ndarray) -> str:
        if not bins or not np.ptp(effect):
            return _number(effect.flat[0].item() + 0)
        tests, otherwise = self._tests(bins[0])
        return _case(
            [(test, self._lookup(bins[1:], effect[place])) for test, place in tests],
            self._lookup(bins[1:], effect[otherwise]),
        )


def _number(number: Any) -> str:
    text = repr(int(number) if isinstance(number, int) else to_float(number))
    # With an exponent, an engine does not round many digits to a decimal first.
    return text + "e0" * (len(text) > 15 and "." in text and "e" not in text)


def _case(branches: Sequence[tuple[str, str]], otherwise: str) -> str:
    lines = "".join(f"\n    WHEN {test} THEN {then}" for test, then in branches)
    return f"CASE{lines}\n    ELSE {otherwise} END" if branches else otherwise


def _select(columns: Mapping[str, str], source: str) -> str:
    lines = ",".join(f"\n  {value} AS {name}" for name, value in columns.items())
    return f"SELECT{lines}\nFROM {source}"


def _writable(text: str) -> str:
    if "\0" in text or text.encode(errors="replace").decode() != text:
        raise ValueError(
            f"{show(text)} has a character that SQL text cannot carry. Clean that name "
            "or level, and fit again."
        )
    return text
