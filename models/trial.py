"""A trial with five visits and dropouts, simulated: by how much a week does the drug lower the score?"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import bayesgp as bg


def build() -> bg.GP:
    """A shared course, a level and a drift for each subject, and linear effects of age and of weeks on the drug."""
    kernel = (
        bg.Matern52(columns="week", name="course")
        + bg.Group("id")
        + bg.Matern32(columns="week", by="id", name="own")
    )
    return bg.GP(kernel, mean=["age", "weeks_on_drug"])


def simulate(rng: np.random.Generator, subjects: int = 200) -> pd.DataFrame:
    """The true effect is -0.25 a week."""
    who, week = np.repeat(np.arange(subjects), 5), np.tile([0.0, 2, 4, 8, 12], subjects)
    age, level, phase = (
        values[who] for values in rng.normal([[55], [0], [0]], [[10], [3], [3]], (3, subjects))
    )
    table = pd.DataFrame({"id": who, "week": week, "age": age, "weeks_on_drug": week * (who % 2)})
    course = 20 + 5 * np.exp(-week / 4) + 0.1 * age - 0.25 * table["weeks_on_drug"]
    table["score"] = rng.normal(course + level + 1.5 * np.sin(week / 5 + phase), 1.0)
    return table[week <= rng.choice([4, 8, 12], subjects, p=[0.1, 0.1, 0.8])[who]]


def main() -> None:
    sys.path.insert(0, str(Path(__file__).parent))
    import common

    options = common.parser(__doc__, "trial").parse_args()
    table = simulate(np.random.default_rng(0))
    fit = common.fit(build(), table.drop(columns="score"), table["score"], options)
    print(fit.coefficients(), end="\n\n")
    patient = pd.DataFrame({"id": "new", "week": 12.0, "age": 60, "weeks_on_drug": [0.0, 12.0]})
    print(fit.predict(patient)[["y_mean", "y_lower", "y_upper"]].to_dataframe(), end="\n\n")
    print(fit.average(patient, {"drug less placebo at 12 weeks": [-1, 1]}))
    common.write(fit, bg.plot.components(fit, names=["course"], centered=True).figure, options.out)


if __name__ == "__main__":
    main()
