"""Fits, specifications and predictions as people read them."""

import html
import pickle
import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesgp as bg

NAME = "<script>$a$ & b</script>"
YEARS, Y = np.arange(1961.0, 1971.0), np.sin(np.arange(10.0))
FIXED = bg.GP(bg.ExpQuad(2.0, sd=1.0), mean=0.0, noise_sd=0.1)


def rows(shown):
    """The cells of its HTML tables."""
    found = re.findall(r"<tr.*?</tr>", shown._repr_html_(), flags=re.DOTALL)
    return [
        [html.unescape(cell) for cell in re.findall(r"<t[hd][^>]*>([^<]*)</t[hd]>", row)] for row in found
    ]


@pytest.mark.filterwarnings("ignore::bayesgp.FitWarning")
def test_a_summary_shows_years_whole_and_intervals_with_their_width():
    z = np.random.default_rng(0).normal(size=(2, 50))
    draws = xr.Dataset(
        {"lengthscale": (("chain", "draw"), 15.51 + 1e-4 * z), "mean": (("chain", "draw"), 1971 + 5 * z)}
    )
    fit = bg.GP(bg.ExpQuad(sd=1.0), noise_sd=0.1).condition(YEARS, 1971 + Y, draws)
    printed = [line.split() for line in repr(fit).splitlines()]
    for table in (printed, rows(fit)):
        cells = {row[0]: row[1:] for row in table if row}
        assert cells["mean"][0] == "1971"
        low, high = map(float, cells["lengthscale"][2:4])
        assert high - low == pytest.approx(1e-4 * np.ptp(np.quantile(z, [0.025, 0.975])), rel=0.1)
    assert fit.summary().loc["mean", "mean"] == pytest.approx(1971 + 5 * z.mean())


def test_a_prediction_is_a_dataset_that_shows_a_table():
    result = FIXED.condition(pd.DataFrame({"year": YEARS}), Y).predict([1971, 1971.25], covariance=True)
    header, first, second = rows(result)
    assert (header[0], first[0], second[0]) == ("year", "1971", "1971.25")
    for name, cell in zip(header, second, strict=True):
        assert float(cell) == pytest.approx(result[name].values[1], rel=1e-3)
    assert isinstance(result, xr.Dataset) and "f_cov" in result._repr_html_()
    xr.testing.assert_identical(pickle.loads(pickle.dumps(result)), result)
    assert [row[0] for row in rows(result[["f_sd"]].swap_dims(point="year").rename(year="point"))][
        1
    ] == "1971"
    assert "xr-wrap" in result.mean()._repr_html_()


def test_a_long_prediction_shows_its_ends_for_each_output():
    days = pd.date_range("2020-01-01", periods=10)
    table = rows(FIXED.condition(days, pd.DataFrame({"a": Y, "b": -Y})).forecast(1000))
    assert len(table) == 22 and set(table[11]) == {"…"}
    assert set(table[1][:2]) == {"2020-01-11", "a"} and set(table[-1][:2]) == {"2022-10-06", "b"}


def test_a_specification_has_a_row_for_each_part_and_stays_code():
    gp = bg.GP(bg.Matern52(columns="t") + bg.Group("id"), ["arm", "age"], noise_sd=0.5, transform="log")
    table = dict(rows(gp))
    assert table["kernel"].startswith("Matern52(") and table["+"].startswith("Group(")
    assert (
        table["mean"].endswith("arm, age")
        and table["noise sd"] == "fixed at 0.5"
        and table["transform"] == "log"
    )
    assert repr(eval(repr(gp))) == repr(gp)


def test_users_text_stays_text():
    X = pd.DataFrame({NAME: YEARS, "other": YEARS**2, "kind": [NAME, "plain"] * 5})
    gp = bg.GP(bg.ExpQuad(columns=[NAME, "other"], sd=1.0), mean=["kind", NAME], noise_sd=0.1)
    fit = gp.condition(X, Y, {"lengthscale": [2.0, 1e5]})
    for shown in (gp, gp.priors(X, Y), fit, fit.predict(X)):
        page = shown._repr_html_()
        assert "<script>" not in page and "&lt;script&gt;$a$ &amp; b" in page and "mathjax_ignore" in page
