"""Generated cohorts in which the hazard ratio over time is known."""

from collections.abc import Callable

import numpy as np
import pandas as pd

#: Follow-up ends at this time.
END = 3.0
#: The log hazard ratio of `treated`, and twice that of a unit of `marker`.
COURSES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "proportional": lambda time: 0.7 + 0 * time,
    "fades": lambda time: 1.4 * np.exp(-1.5 * time),
    "reverses": lambda time: 0.7 - 0.7 * time.clip(max=2),
}


def make_cohort(
    course: str, n_subjects: int, seed: int, column: str = "treated"
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return X and y. Only the effect of `column` follows the `course`.

    About 60% of the subjects have the event. Two more columns matter, and two do not.
    """
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        rng.normal(size=(n_subjects, 3)), columns=["marker", "age", "noise"]
    )
    X["marker"] = 0.8 * X["marker"] + 0.6 * X["age"]
    X["treated"] = rng.random(n_subjects) < 0.5
    X["site"] = rng.choice(["north", "south", "west"], n_subjects)
    doses = {"treated": X["treated"].to_numpy() - 0.5, "marker": X["marker"] / 2}
    changing = np.asarray(doses.pop(column))
    steady = 0.4 * X["age"].to_numpy() + 0.7 * np.asarray(*doses.values())
    needed, time = rng.exponential(size=n_subjects), np.zeros(n_subjects)
    step = END / 150
    for middle in np.arange(step / 2, END, step):
        effect = changing * COURSES[course](np.array(middle))
        hazard = (0.5 - 0.08 * middle) * np.exp(steady + effect)
        time += (needed / hazard).clip(0, step)
        needed -= hazard * step
    lost = rng.uniform(1, 2 * END, n_subjects)
    event = (needed < 0) & (time < lost)
    return X, pd.DataFrame({"event": event, "time": np.minimum(time, lost)})
