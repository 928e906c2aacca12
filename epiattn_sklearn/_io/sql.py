"""A scorecard as one SELECT. Names and levels enter it only as sqlglot's own nodes."""

import unicodedata
from collections.abc import Sequence
from functools import reduce
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd

from .._base.messages import show, some
from .._data.tables.cells import kind_of, to_float
from .._data.tables.spellings import float32_twins
from .._estimators.base import model_of
from .._scorecard.bins import Bins, Term
from .._scorecard.estimators import find_scorecard
from .._scorecard.model import ScorecardModel

#: Of more terms than this, those with no effect get no column: engines have limits.
_MAX_TERMS = 1000
#: In these a float may be NaN, which is then greater than any number.
_HAVE_NAN = ("databricks", "duckdb", "postgres", "redshift", "snowflake", "spark")
#: Beyond this an exponential is out of range, which PostgreSQL takes for an error.
_FARTHEST = 700
_UNIX_JULIAN_DAY, _DAY = 2440587.5, 86400


def to_sql(
    card: Any, table: str | Sequence[str], *, dialect: str, keep: Sequence[str] = ()
) -> str:
    """Write a scorecard as one ``SELECT``, which scores each row of a table.

    The table needs the columns that have an effect, under exactly their names, with
    NULL for a missing value. In SQLite a date must be ISO text, or the row's output is
    NULL. It needs the ``sql`` extra.

    Parameters
    ----------
    card : ScorecardClassifier or ScorecardRegressor
        Fitted: bare, or inside a search or a ``FrozenEstimator``.
    table : str or sequence of str
        The name of a table or view, such as ``"risk.loans"``. Each part between dots is
        quoted. If a part holds a dot, pass the parts in a list.
    dialect : str
        As sqlglot names it. "sqlite" (from 3.35), "duckdb" and "postgres" are tested.
    keep : sequence of str, optional
        Columns of the table to put first in the result, such as its key.

    Returns
    -------
    str
        The query gives ``output``; the ``probability`` of ``classes_[1]``, or the
        ``prediction``; the ``intercept``; and each term under its column's name, or a
        pair's two joined by " & ". A name that is taken gets "_" added.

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
    if not find_spec("sqlglot"):
        raise ImportError(
            "to_sql needs sqlglot. Install this package's sql extra: in its folder, "
            'run pip install ".[sql]".'
        )
    parts = table.split(".") if isinstance(table, str) else table
    if not _are_names(parts) or not 1 <= len(parts) <= 3:
        raise ValueError(
            f"table must be a name such as 'loans' or 'risk.loans', got {show(table)}."
        )
    keep = [keep] if isinstance(keep, str) else keep
    if not _are_names(keep):
        raise ValueError(f"keep must be a list of names of columns, got {show(keep)}.")
    query = _Query(model, "postgres" if dialect == "postgresql" else dialect)
    return query.write(parts, keep)


def _are_names(names: Any) -> bool:
    is_list = isinstance(names, list | tuple | pd.Index)
    return is_list and all(isinstance(name, str) and name for name in names)


class _Query:
    """Builds the query from the inside: the cells, then the terms, then their sum."""

    def __init__(self, model: ScorecardModel, dialect: str) -> None:
        from sqlglot import Dialects, exp

        if dialect not in (known := [each.value for each in Dialects if each.value]):
            raise ValueError(f"dialect must be {some(known, 99)}, got {show(dialect)}.")
        self.model, self.dialect = model, dialect
        self.exp: Any = exp

    def write(self, table: Sequence[str], keep: Sequence[str]) -> str:
        """Return the text of the query."""
        exp, model, names = self.exp, self.model, self.model.schema.names
        tables = model.tables if len(model.tables) <= _MAX_TERMS else model.active
        result = "prediction" if model.objective.classes is None else "probability"
        ours = ["output", result, "intercept"]
        if len({name.lower() for name in [*keep, *ours]}) < len(keep) + len(ours):
            raise ValueError(
                f"keep repeats a name, or holds one of {some(ours)}. Rename it in "
                "a view."
            )
        terms = [(t.columns, self._term(t), bool(t.effect.any())) for t in tables]
        terms += [((j,), self._cell(j), True) for j in model.roles.offsets]
        used = sorted({j for columns, _, counts in terms if counts for j in columns})
        # Inner names are our own, since engines fold the case of names or cut them.
        kept = [f"kept_{k}" for k in range(len(keep))]
        cells = [self._given(name).as_(k) for name, k in zip(keep, kept, strict=True)]
        cells += [exp.alias_(self._read(j), self._cell(j).name) for j in used]
        dates = [
            j for j in used if self.dialect == "sqlite" and self._kind(j) == "date"
        ]
        if dates:
            faults = [(self._is_no_date(j), exp.null()) for j in dates]
            cells.append(exp.alias_(self._case(faults, self._number(0)), "void"))
        source = exp.table_(*reversed([self._name(part) for part in table]), alias="t")
        inner = exp.select(*cells or [exp.alias_(self._number(0), "nothing")])
        inner = inner.from_(source).subquery("cells")
        each = [exp.alias_(term, f"term_{k}") for k, (_, term, _) in enumerate(terms)]
        each.append(exp.alias_(self._double(self._number(model.intercept)), "base"))
        each += [exp.column("void")] * bool(dates)
        inner = exp.select(*kept, *each, copy=False).from_(inner, copy=False)

        added = [f"term_{k}" for k, (*_, counts) in enumerate(terms) if counts]
        added += ["void"] * bool(dates)
        output = reduce(
            lambda a, b: exp.Add(this=a, expression=b),
            map(exp.column, [*added, "base"]),
        )
        inner = exp.select("*", exp.alias_(output, "total")).from_(
            inner.subquery("terms", copy=False), copy=False
        )
        output = exp.column("total")
        chosen = dict(zip(keep, map(exp.column, kept), strict=True))
        chosen |= zip(
            ours, [output, self._link(output), exp.column("base")], strict=True
        )
        taken = {name.lower() for name in chosen}
        for k, (columns, *_) in enumerate(terms):
            name = " & ".join(names[j] for j in columns)
            while name.lower() in taken or not name:
                name += "_"
            taken.add(name.lower())
            chosen[name] = exp.column(f"term_{k}")
        outer = exp.select(*(exp.alias_(v, self._name(k)) for k, v in chosen.items()))
        outer = outer.from_(inner.subquery("sums", copy=False), copy=False)
        # The indentation of a pretty query must not reach into a level or a name.
        texts = (node.name for node in outer.find_all(exp.Literal, exp.Identifier))
        is_plain = all(text.isprintable() for text in texts)
        return str(outer.sql(self.dialect, pretty=is_plain))

    def _name(self, name: str) -> Any:
        return self.exp.to_identifier(_writable(name), quoted=True)

    def _given(self, name: str) -> Any:
        """Name a column with its table, or SQLite takes an unknown one for text."""
        return self.exp.column(self._name(name), "t")

    def _cell(self, column: int) -> Any:
        return self.exp.column(f"cell_{column}")

    def _number(self, number: float) -> Any:
        text = repr(number if isinstance(number, int) else float(number))
        # With an exponent, DuckDB does not round many digits to a decimal first.
        is_long = len(text) > 15 and "." in text and "e" not in text
        return self.exp.Literal.number(text + "e0" * is_long)

    def _double(self, node: Any) -> Any:
        return self.exp.Cast(this=node, to=self.exp.DataType.build("double"))

    def _case(self, branches: Sequence[tuple[Any, Any]], otherwise: Any = None) -> Any:
        ifs = [self.exp.If(this=test, true=then) for test, then in branches]
        return self.exp.Case(ifs=ifs, default=otherwise) if ifs else otherwise

    def _link(self, output: Any) -> Any:
        exp, link, number = self.exp, self.model.objective.link_name, self._number
        if link == "identity":
            return output.copy()
        # Unlike LEAST and GREATEST, this keeps the NULL of a missing offset.
        low, high = number(-_FARTHEST), number(_FARTHEST)
        ends = [(output < low, low.copy()), (output > high, high.copy())]
        held = self._case(ends, output.copy())
        if link == "log":
            return exp.Exp(this=held)
        below = exp.Add(this=number(1), expression=exp.Exp(this=exp.Neg(this=held)))
        return exp.Div(this=number(1), expression=exp.paren(below), typed=True)

    def _kind(self, column: int) -> str:
        """Return what the column's cells are in the database."""
        rule = self.model.schema.columns[column]
        if not (levels := rule.levels):
            return rule.kind
        if all(isinstance(level, bool) for level in levels):
            return "boolean"
        if all(type(level) is int and abs(level) < 2**63 for level in levels):
            return "integer"
        kinds = set(map(kind_of, levels))
        return kinds.pop() if len(kinds) == 1 else "text"

    def _read(self, column: int) -> Any:
        """Return a column as the model reads it, with NULL for any missing value."""
        exp, schema, is_lite = self.exp, self.model.schema, self.dialect == "sqlite"
        name, rule = schema.names[column], schema.columns[column]
        given, kind = self._given(name), self._kind(column)
        if rule.unit or rule.notation != "plain":
            raise ValueError(
                f"Column {name!r} was text in fit, in a notation that a database would "
                "misread. Convert it with pandas.to_numeric or to_datetime, and fit "
                "again."
            )
        if kind == "span" and is_lite:
            raise ValueError(
                f"Column {name!r} holds time spans, which SQLite lacks. Convert it to "
                "a number of days or seconds, and fit again."
            )
        if kind == "text":
            text = exp.Cast(this=given, to=exp.DataType.build("text"))
            bare = text.copy()
            for space in "\t\n\r\xa0":
                code = exp.Chr(expressions=[self._number(ord(space))])
                if is_lite:  # Older releases of sqlglot do not know its name there.
                    code = exp.Anonymous(this="CHAR", expressions=code.expressions)
                bare = exp.func("REPLACE", bare, code, exp.Literal.string(""))
            bare = exp.Trim(this=bare)
            return self._case([(bare.neq(exp.Literal.string("")), text)])
        if kind in ("date", "span"):
            if not is_lite:
                return exp.TimeToUnix(this=given)
            days = exp.Anonymous(this="JULIANDAY", expressions=[given])
            seconds = exp.paren(days - self._number(_UNIX_JULIAN_DAY)) * _DAY
            return exp.Round(this=seconds, decimals=self._number(3))
        if kind == "boolean" and is_lite:
            word = exp.Lower(this=exp.Trim(this=given))
            spellings = {1: ("1", "1.0", "true"), 0: ("0", "0.0", "false")}
            known = [(word.isin(*own), self._number(k)) for k, own in spellings.items()]
            return self._case([*known, (word.neq(exp.Literal.string("")), word.copy())])
        if kind == "boolean":
            return given
        number, levels = self._double(given.copy()), rule.levels or []
        # Whole numbers beyond a float's digits are compared as they are.
        is_long = kind == "integer" and max(map(abs, levels)) > 2**53  # type: ignore[arg-type]
        if is_long:
            return given
        if is_lite:
            # SQLite would cast text such as '' to 0.
            return self._case([(number.eq(given), number.copy())])
        if self.dialect in _HAVE_NAN:
            return exp.Nullif(
                this=number, expression=self._double(exp.Literal.string("NaN"))
            )
        return number

    def _is_no_date(self, column: int) -> Any:
        """Test for what SQLite would misread: a number in any unit, or other text."""
        exp, given = self.exp, self._given(self.model.schema.names[column])
        is_number = self._double(given.copy()).eq(given)
        is_filled = exp.Trim(this=given.copy()).neq(exp.Literal.string(""))
        return is_number.or_(is_filled.and_(self._read(column).is_(exp.null())))

    def _spellings(self, column: int, level: Any, kind: str) -> list[Any]:
        """Return what a database may hold for a level."""
        exp = self.exp
        if kind == "boolean":
            return [exp.Boolean(this=level)]
        if kind == "text":
            forms = [str(level), unicodedata.normalize("NFD", str(level))]
            return [exp.Literal.string(_writable(v)) for v in dict.fromkeys(forms)]
        if kind == "integer":
            return [self._number(level)]
        number = to_float(level)
        twins = float32_twins(np.array([number])) if kind == "number" else {}
        known = self.model.schema.levels[column] or ()
        return [
            self._number(v) for v in (number, *twins) if v == number or v not in known
        ]

    def _tests(self, bins: Bins) -> tuple[list[tuple[Any, int]], int]:
        """Return tests to try in turn, each with its bin, and the bin of all else."""
        exp, j, n_plain = self.exp, bins.column, bins.n_plain
        found = [(self._cell(j).is_(exp.null()), bins.n_bins - 1)]
        if bins.pools is None:
            twins = float32_twins(bins.codes).items()
            for place, value in enumerate(bins.codes.tolist(), n_plain):
                own = [value, *(twin for twin, of in twins if of == [value])]
                found.append((self._cell(j).isin(*map(self._number, own)), place))
            below = [self._cell(j) < self._number(edge) for edge in bins.edges]
            return [*found, *zip(below, range(n_plain), strict=False)], n_plain - 1
        levels, kind = self.model.schema.levels[j] or [], self._kind(j)
        for place in range(n_plain):
            own = [levels[k] for k in np.flatnonzero(bins.pools == place)]
            held = [node for level in own for node in self._spellings(j, level, kind)]
            found.append((exp.In(this=self._cell(j), expressions=held), place))
        return found, n_plain

    def _lookup(self, bins: Sequence[Bins], effect: np.ndarray) -> Any:
        if not bins or not np.ptp(effect):
            return self._number(effect.flat[0])
        tests, otherwise = self._tests(bins[0])
        return self._case(
            [(test, self._lookup(bins[1:], effect[place])) for test, place in tests],
            self._lookup(bins[1:], effect[otherwise]),
        )

    def _term(self, table: Term) -> Any:
        return self._double(self._lookup(table.bins, table.effect))


def _writable(text: str) -> str:
    if "\0" in text or text.encode(errors="replace").decode() != text:
        raise ValueError(
            f"{show(text)} has a character that SQL text cannot carry. Clean that name "
            "or level, and fit again."
        )
    return text
