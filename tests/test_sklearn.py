import numpy as np
import pandas as pd
import pytest
from reference import B_X, B_Y
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import bayesgp as bg
from bayesgp.sklearn import GPClassifier, GPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::bayesgp.FitWarning")
NEW = np.array([[3.0], [5.0], [5.5]])


def fixed():
    return GPRegressor(bg.Matern52(1.5, variance=1), mean=0, noise_sd=0.2)


@pytest.fixture(scope="module")
def sine():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (60, 1))
    return X, np.sin(X[:, 0]) + 0.1 * rng.normal(size=60)


@parametrize_with_checks([GPRegressor(), GPClassifier(options={"starts": 1})])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("y", [B_Y, np.column_stack([B_Y, B_Y**2])])
def test_predictions_are_those_of_scikit_learn(y):
    ours = fixed().fit(B_X[:, None], y)
    theirs = GaussianProcessRegressor(kernels.Matern(1.5, nu=2.5), alpha=0.04, optimizer=None).fit(
        B_X[:, None], y
    )
    for option in ({"return_std": True}, {"return_cov": True}):
        for a, b in zip(ours.predict(NEW, **option), theirs.predict(NEW, **option), strict=True):
            np.testing.assert_allclose(a, b, atol=1e-9, strict=True)
    assert ours.sample_y(NEW, 4).shape == theirs.sample_y(NEW, 4).shape


def test_noise_and_draws():
    model = fixed().fit(B_X[:, None], B_Y)
    mean, covariance = model.predict(NEW, return_cov=True)
    noisy = model.predict(NEW, return_cov=True, include_noise=True)[1]
    np.testing.assert_allclose(noisy, covariance + 0.04 * np.eye(3))
    draws = model.sample_y(NEW, 40_000, random_state=1)
    np.testing.assert_allclose(draws.mean(axis=1), mean, atol=0.01)
    np.testing.assert_allclose(np.cov(draws), covariance, atol=0.01)
    np.testing.assert_array_equal(model.sample_y(NEW, 2), model.sample_y(NEW, 2))
    with pytest.raises(ValueError, match="not both"):
        model.predict(NEW, return_std=True, return_cov=True)


def test_pipelines_and_cross_validation(sine):
    folds = KFold(3, shuffle=True, random_state=0)
    assert cross_val_score(make_pipeline(StandardScaler(), GPRegressor()), *sine, cv=folds).min() > 0.9
    choices = [bg.Matern52(1e-3, variance=1), bg.Matern52(1.5, variance=1)]
    assert GridSearchCV(fixed(), {"kernel": choices}, cv=folds).fit(*sine).best_index_ == 1


def test_the_full_posterior(sine):
    model = GPRegressor(method="nuts", options={"draws": 50, "chains": 2}).fit(*sine)
    assert model.fit_.posterior.sizes == {"chain": 2, "draw": 50}
    assert model.score(*sine) > 0.9


def test_tables_keep_their_names_and_dates():
    def table(days):
        return pd.DataFrame({"day": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")})

    model = fixed().set_params(kernel=bg.Matern52(1.5, variance=1, columns="day")).fit(table(B_X), B_Y)
    np.testing.assert_allclose(model.predict(table(NEW[:, 0])), fixed().fit(B_X[:, None], B_Y).predict(NEW))
    assert list(model.feature_names_in_) == ["day"]
