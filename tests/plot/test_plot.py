"""What each picture draws, read back from its artists and set against NumPy."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import reference
import xarray as xr
from reference import B_X, B_Y
from scipy.stats import norm

import bayesgp as bg
from bayesgp.data import Data
from bayesgp.plot.slices import Slice

FIXED = bg.GP(bg.ExpQuad(1.5, variance=1.0), mean=0.0, noise_sd=0.2)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def point():
    return FIXED.condition(B_X, B_Y)


@pytest.fixture(scope="module")
def posterior():
    lengthscales = np.random.default_rng(0).lognormal(0.3, 0.2, (2, 40))
    gp = bg.GP(bg.ExpQuad(bg.Prior("LogNormal", mu=2.0, sigma=1.0), variance=1.0), mean=0.0, noise_sd=0.2)
    return gp.condition(B_X, B_Y, xr.Dataset({"lengthscale": (("chain", "draw"), lengthscales)}))


def artist(ax, label):
    return next(a for a in (*ax.lines, *ax.collections) if a.get_label().startswith(label))


def noisy(X, lengthscale=1.5, noise_sd=0.2):
    return reference.expquad(X, X, lengthscale) + noise_sd**2 * np.eye(len(X))


def expected(X, y, points):
    cross, prior = reference.expquad(points, X, 1.5), reference.expquad(points, points, 1.5)
    mean, covariance = reference.conditional(noisy(X), cross, prior, y)
    return mean, covariance.diagonal()


def test_curve_and_bands(point):
    ax = plt.subplots()[1]
    assert bg.plot.fit(point, ax, limits=(-1, 8)) is ax
    x, mean = artist(ax, "mean").get_data()
    right, variance = expected(B_X, B_Y, x)
    assert (x[0], x[-1]) == (-1, 8)
    np.testing.assert_allclose(mean, right, atol=1e-9)
    for label, noise in (("function", 0.0), ("observation", 0.04)):
        top = artist(ax, label).get_paths()[0].vertices[:, 1].max()
        assert top == pytest.approx((right + norm.ppf(0.975) * np.sqrt(variance + noise)).max())


def test_maps_and_slices():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(0, 5, (30, 3)) + [0, 10, 0], columns=["a", "b", "c"])
    y = np.sin(X["a"]).to_numpy()
    fit = FIXED.condition(X, y)
    slices = bg.plot.fit(fit)
    assert [ax.get_xlabel() for ax in slices] == ["a", "b", "c"]
    x, mean = artist(slices[1], "mean").get_data()
    points = np.column_stack([0 * x + X["a"].median(), x, 0 * x + X["c"].median()])
    np.testing.assert_allclose(mean, expected(X.to_numpy(), y, points)[0], atol=1e-9)

    maps = bg.plot.fit(fit, at={"c": 1.0})
    corners = np.asarray(maps[0].collections[0].get_coordinates())
    centres = ((corners[1:, 1:] + corners[:-1, :-1]) / 2).reshape(-1, 2)[::7]
    mean, variance = expected(X.to_numpy(), y, np.column_stack([centres, np.ones(len(centres))]))
    for ax, values in zip(maps, (mean, np.sqrt(variance)), strict=True):
        np.testing.assert_allclose(ax.collections[0].get_array().ravel()[::7], values, atol=1e-8)
        assert (ax.get_xlabel(), ax.get_ylabel(), ax.get_title()) == ("a", "b", "c = 1")
        assert 9 < ax.get_ylim()[0] < 11


def test_one_axes_is_divided_among_panels():
    figure, ax = plt.subplots()
    assert bg.plot.fit(FIXED.condition(B_X, {"u": B_Y, "v": -B_Y}), ax) is ax
    assert [panel.get_ylabel() for panel in figure.axes] == ["u", "v"]
    np.testing.assert_allclose(
        *(s * artist(p, "mean").get_ydata() for s, p in zip((1, -1), figure.axes, strict=True))
    )


@pytest.mark.parametrize("name", ["fit", "posterior_draws", "prior_draws", "covariance", "residuals"])
def test_dates_and_names_stay_as_they_are(name):
    days = pd.Series(pd.Timestamp("2020-03-01", tz="Asia/Tokyo") + pd.to_timedelta(B_X, "D"), name=r"$\day$")
    ax = getattr(bg.plot, name)(FIXED.condition(days, pd.Series(B_Y, name="$_$")))
    ax.figure.savefig(io.BytesIO())  # Either name would fail as mathematics.
    assert ax.get_xlabel() == r"\$\day\$"
    assert "Mar" in ax.xaxis.get_offset_text().get_text()


def test_many_rows_are_sampled_and_labelled():
    x = np.linspace(0, 5, 5100)

    ax = plt.subplots()[1]
    Slice.of(Data.read(x, x)).draw_data(ax, 0)
    assert len(artist(ax, "5,000 of 5,100 rows").get_xdata()) == 5000


def test_components_follow_their_own_columns():
    X = np.random.default_rng(0).uniform(0, 5, (20, 2))
    kernel = bg.ExpQuad(1.5, variance=1, columns=0, name="a") + bg.Linear(variance=1, columns=1, name="b")
    fit = bg.GP(kernel, mean=0.0, noise_sd=0.2).condition(X, X[:, 1])
    first, second = bg.plot.components(fit)
    assert (first.get_xlabel(), second.get_xlabel(), second.get_ylabel()) == ("x0", "x1", "b")
    x, mean = artist(second, "mean").get_data()
    S = noisy(X[:, 0]) + np.outer(X[:, 1], X[:, 1])
    np.testing.assert_allclose(mean, np.outer(x, X[:, 1]) @ np.linalg.solve(S, X[:, 1]), atol=1e-8)


def test_kernel_pictures(point, posterior):
    for ax in (bg.plot.covariance(point), bg.plot.covariance(bg.ExpQuad(1.5), B_X[::-1])):
        np.testing.assert_allclose(ax.collections[0].get_array(), reference.expquad(B_X, B_X, 1.5))
    middle = np.median(posterior.posterior["lengthscale"])
    for model, lengthscale in ((bg.ExpQuad(2.0), 2.0), (point, 1.5), (posterior, middle)):
        lags, values = bg.plot.kernel(model).lines[0].get_data()
        np.testing.assert_allclose(values, np.exp(-0.5 * (lags / lengthscale) ** 2), atol=1e-4)


def test_draws_have_the_right_spread(point):
    prior = bg.plot.prior_draws(bg.ExpQuad(1.5), [0, 6], draws=300, random_seed=0)
    assert np.std([line.get_ydata() for line in prior.lines]) == pytest.approx(1.0, abs=0.08)
    lines = bg.plot.posterior_draws(point, draws=300, random_seed=0).lines[:-1]
    variance = expected(B_X, B_Y, lines[0].get_xdata())[1]
    np.testing.assert_allclose(np.std([line.get_ydata() for line in lines], axis=0), variance**0.5, rtol=0.15)


def test_prior_against_posterior(posterior):
    ax = bg.plot.hyperparameters(posterior)
    for label, peak in (("prior", 2.0), ("posterior", 0.3)):
        x, height = artist(ax, label).get_paths()[0].vertices.T
        assert np.average(np.log(x), weights=height) == pytest.approx(peak, abs=0.1)


def test_bands_share_a_scale(point, posterior):
    left, right = bg.plot.bands({"point": point, "full": posterior})
    assert (left.get_title(), right.get_title()) == ("point", "full")
    assert left.get_ylim() == right.get_ylim()


def test_profile_along_a_fixed_hyperparameter(point):
    ax = bg.plot.profile(point, "lengthscale", limits=(0.1, 10))
    x = artist(ax, "data fit").get_xdata()
    data_fit = np.array([B_Y @ np.linalg.solve(noisy(B_X, value), B_Y) / 2 for value in x])
    complexity = np.array([np.linalg.slogdet(noisy(B_X, value))[1] / 2 for value in x])
    for label, values in (
        ("data fit", data_fit),
        ("complexity", complexity),
        ("their", data_fit + complexity),
    ):
        np.testing.assert_allclose(artist(ax, label).get_ydata(), values, atol=1e-8)
    assert point.log_marginal_likelihood == pytest.approx(-5.316007)


def test_surface_contours_are_the_likelihood(posterior):
    ax = bg.plot.surface(posterior, "lengthscale", "noise_sd", limits=((0.5, 4), (0.1, 1)))
    contours = ax.collections[0]
    vertices = contours.get_paths()[-4].vertices
    inner = vertices[(vertices > [0.51, 0.101]).all(1) & (vertices < [3.9, 0.99]).all(1)]
    values = np.array([reference.log_likelihood(noisy(B_X, *vertex), B_Y) for vertex in inner])
    assert np.abs(values[:, None] - contours.levels).min(axis=1).max() < 0.02
    np.testing.assert_allclose(
        artist(ax, "draws").get_xdata(), posterior.posterior["lengthscale"].values.ravel()
    )


def test_leave_one_out_pictures(point):
    precision = np.linalg.inv(noisy(B_X))
    z = precision @ B_Y / np.sqrt(precision.diagonal())
    np.testing.assert_allclose(bg.plot.residuals(point).lines[0].get_ydata(), z)
    u, gap = artist(bg.plot.calibration(point), "y").get_data()
    np.testing.assert_allclose(gap, (norm.cdf(z) <= u[:, None]).mean(axis=1) - u, atol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: bg.plot.profile(fit, "lenghtscale"), "Did you mean 'lengthscale'"),
        (lambda fit: bg.plot.profile(fit, "variance", limits=(-1, 1)), "limits of variance"),
        (lambda fit: bg.plot.fit(fit, limits=(3, 1)), "lower and a higher"),
        (lambda fit: bg.plot.fit(fit, columns="depth"), "no column 'depth'"),
        (lambda fit: bg.plot.fit(fit.gp), "takes a fit"),
        (lambda fit: bg.plot.components(fit), "has a name"),
    ],
)
def test_bad_requests(point, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(point)


@pytest.mark.parametrize("solver", [bg.Vecchia(neighbors=5), bg.Inducing(points=5)], ids=repr)
def test_approximate_solvers_in_their_exact_limit(point, solver):
    fit = bg.GP(FIXED.kernel, mean=0.0, noise_sd=0.2, solver=solver).condition(B_X, B_Y)
    for draw, label in ((bg.plot.fit, "mean"), (lambda f: bg.plot.profile(f, "variance"), "their sum")):
        np.testing.assert_allclose(*(artist(draw(f), label).get_ydata() for f in (fit, point)), atol=1e-3)
    assert "approximate" in bg.plot.calibration(fit).get_title()


def test_a_scaled_component_runs_along_its_own_column():
    X = pd.DataFrame(np.random.default_rng(0).uniform(0, 3, (12, 2)), columns=["a", "b"])
    scaled = bg.ExpQuad(1.0, sd=1.0, columns="b", name="own").scale(lambda x: 1 + x[:, 1])
    fit = bg.GP(scaled, 0.0, noise_sd=0.1).condition(X, np.sin(X["b"]))
    assert bg.plot.components(fit).get_xlabel() == "b"
