"""Awkward tables, and a scorer that knows nothing but what `to_frame` shows."""

import json

import numpy as np
import pandas as pd
from scipy.special import expit

import epiattn_sklearn as ea

AGE, TOWN = "a\"ge'; --", 'to\'wn "x"\n%s'
TOWNS = ["007", "7", "NA", "O'Hara", 'say "hi"', "=1+1", "2020-01-02", "Mar-1"]
TOWNS += ["(missing)", "café", "back\\slash", "two\nlines", " pad ", "north", "TRUE"]
POINTS = {"base": 600, "odds": 50, "pdo": 20}
UNSEEN = "ignore:X has .* unseen level"


def awkward(n_rows, seed):
    rng = np.random.default_rng(seed)
    days = pd.to_timedelta(rng.integers(1200, size=n_rows), unit="D")
    X = pd.DataFrame(
        {
            AGE: rng.integers(18, 80, n_rows).astype(float),
            TOWN: pd.Series(rng.choice(TOWNS, n_rows), dtype=object),
            "007": rng.normal(size=n_rows).round(2),
            "joined": pd.Timestamp("2019-03-01") + days,
            "output": rng.random(n_rows) < 0.4,
            "grade": rng.choice([1, 2, 5], n_rows),
            "intercept": rng.normal(size=n_rows) / 1e4,
            "base": rng.normal(size=n_rows) / 4,
        }
    )
    signal = (X[AGE] - 50) / 25 + X["007"] * np.where(X["output"], 0.8, -0.8)
    signal += X[TOWN].map(TOWNS.index).astype(int) % 3 / 2 + days.days / 900
    signal += X["grade"] % 2 / 2 + 4e3 * X["intercept"] + X["base"] - 1.5
    is_code = rng.random(n_rows) < 0.06
    X.loc[is_code, AGE], signal[is_code] = -999.9, 1.0
    for name in (AGE, TOWN, "007", "joined"):
        X.loc[rng.random(n_rows) < 0.05, name] = None
    return X, signal.to_numpy(), rng


def awkward_cards():
    X, signal, rng = awkward(1500, 0)
    shared = {
        "categorical_features": [TOWN, "grade"],
        "special_values": {AGE: [-999.9, 999]},
        "monotonic_cst": {AGE: 1},
        "max_iter": 12,
        "n_estimators": 2,
    }
    pairs = [("007", "output"), (AGE, TOWN), ("grade", "joined")]
    regressor = ea.SelfEpiAttentionRegressor
    tasks = {
        "logit": (
            ea.ScorecardClassifier(ea.SelfEpiAttentionClassifier(**shared)),
            np.where(rng.random(len(X)) < expit(2 * signal), "yes", "no"),
        ),
        "log": (
            ea.ScorecardRegressor(
                regressor(loss="poisson", offset_column="base", **shared)
            ),
            rng.poisson(np.exp(signal)),
        ),
        "identity": (
            ea.ScorecardRegressor(regressor(**shared)),
            1e3 * (signal + rng.normal(size=len(X)) / 2),
        ),
    }
    return {
        link: (card.set_params(pairs=pairs, random_state=0).fit(X, y), X, y)
        for link, (card, y) in tasks.items()
    }


def _names(text):
    return json.loads(text) if text.startswith("[") else [text]


def columns_of(term):
    return [_names(part)[0] for part in term.split(" & ")]


def hard_rows(card):
    """New rows, with unseen levels, new gaps and codes, and values on every edge."""
    X, frame = awkward(300, 1)[0], card.to_frame()
    X.loc[::13, TOWN], X.loc[5::17, "grade"], X.loc[3::29, AGE] = "ne'w", 9, 999
    X.loc[7::31, "intercept"], X.loc[9::37, "007"] = np.nan, 1e300
    X.loc[11::39, TOWN] = " \t"
    for name in (AGE, "007", "intercept", "joined"):
        own = frame[frame["term"].map(columns_of).map([name].__eq__)][
            lambda f: f.index > 0
        ]
        edges = own["lower"].dropna().tolist()[1:]
        assert edges, name
        if name == "joined":
            edges = pd.to_datetime(edges, format="ISO8601")
            below = edges - pd.Timedelta("1s")
        else:
            below = np.nextafter(edges, -np.inf)
        X.loc[100 : 99 + len(edges), name] = list(edges)
        X.loc[200 : 199 + len(edges), name] = list(below)
    return X


def _matches(cell, lower, upper, level, listed):
    if pd.isna(cell) or (isinstance(cell, str) and not cell.strip()):
        return level == "(missing)"
    if isinstance(level, str):
        if level.startswith("("):
            return level == "(unseen)" and cell not in listed
        return cell in _names(level)
    if cell in listed:
        return False
    if isinstance(cell, pd.Timestamp):
        lower = pd.Timestamp(lower if isinstance(lower, str) else "1800")
        upper = pd.Timestamp(upper if isinstance(upper, str) else "2200")
    return lower <= cell < upper


def by_hand(frame, X):
    """Return each term's effect in each row. An unknown value may lack a line."""
    found = {}
    for term, lines in frame.groupby("term", sort=False):
        if term == "intercept":
            found[term] = np.full(len(X), lines["effect"].item())
            continue
        if lines["level"].eq("(offset)").any():
            found[term] = X[columns_of(term)[0]].to_numpy()
            continue
        applies = np.ones((len(X), len(lines)), dtype=bool)
        may_lack = np.zeros(len(X), dtype=bool)
        for name, end in zip(columns_of(term), ("", "_2"), strict=False):
            places = lines[[f"lower{end}", f"upper{end}", f"level{end}"]].to_numpy()
            texts = {v for v in places[:, 2] if isinstance(v, str) and v[0] != "("}
            listed = [level for text in texts for level in _names(text)]
            applies &= [[_matches(c, *p, listed) for p in places] for c in X[name]]
            has_levels = lines[f"lower{end}"].isna().all()
            may_lack |= X[name].isna() | (has_levels & ~X[name].isin(listed))
        assert (applies.sum(axis=1) <= 1).all(), term
        assert (applies.any(axis=1) | may_lack).all(), term
        found[term] = applies @ lines["effect"].to_numpy()
    return pd.DataFrame(found)


def answer(card, X):
    return card.predict_proba(X)[:, 1] if hasattr(card, "classes_") else card.predict(X)
