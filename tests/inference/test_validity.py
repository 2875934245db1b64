"""What makes the samplers exact, and how the choice between them is made."""

import _thread
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from scipy import stats

import bayesgp as bg
from bayesgp._utils import progress
from bayesgp.inference.mcmc import sampling
from bayesgp.inference.mcmc.independence import Independence
from bayesgp.inference.mcmc.nuts import Nuts
from bayesgp.inference.mcmc.warp_u import WarpU
from bayesgp.inference.proposal.adaptation import Adaptation
from bayesgp.inference.proposal.importance import proposals_per_effective_draw
from bayesgp.inference.proposal.mixture import Mixture
from bayesgp.inference.proposal.transport import Transport

QUIET = {"progressbar": False, "random_seed": 1}
DEFAULT = bg.GP(bg.Matern52())
X = np.random.default_rng(0).uniform(0, 5, (50, 2))
Y = np.sin(X).sum(axis=1) + 0.2 * np.random.default_rng(1).normal(size=50)


def skewed_funnel(count, rng):
    """The log of a Gamma(3) variable, and a location whose variance is that variable."""
    variance = rng.gamma(3, size=count)
    return np.column_stack([np.log(variance), np.sqrt(variance) * rng.normal(size=count)])


def value_and_gradient(point):
    u, m = point
    return 2.5 * u - np.exp(u) - m * m * np.exp(-u) / 2, np.array(
        [2.5 - np.exp(u) + m * m * np.exp(-u) / 2, -m * np.exp(-u)]
    )


OBJECTIVE = SimpleNamespace(
    size=2,
    seconds=1e-5,
    cores=1,
    value_and_gradient=value_and_gradient,
    value=lambda point: value_and_gradient(point)[0],
    values=lambda points: value_and_gradient(points.T)[0],
)


@pytest.fixture(scope="module")
def mixture():
    """Of two components that fit badly, in a transport that is fitted well."""
    points = skewed_funnel(2000, np.random.default_rng(0))
    transport = Transport.identity(np.array([False, True])).fitted(points, np.full(2000, 1 / 2000))
    means, covariances = (
        np.array([[0.5, 0.5], [1.4, -0.5]]),
        np.array([np.diag([0.5, 2.0]), np.diag([0.2, 3.0])]),
    )
    return Mixture(np.array([0.7, 0.3]), means, covariances, np.arange(2), transport)


def test_the_transport_is_inverted_exactly_and_undoes_a_funnel_and_a_skew(mixture):
    points = skewed_funnel(4000, np.random.default_rng(1))
    transported, log_jacobian = mixture.transport.forward(points)
    back, back_log_jacobian, _ = mixture.transport.backward(transported)
    assert_allclose(back, points, atol=1e-12)
    assert_allclose(back_log_jacobian, -log_jacobian, atol=1e-12)
    jacobian = reference.differences(lambda point: mixture.transport.forward(point)[0], points[0])
    assert np.linalg.slogdet(jacobian)[1] == pytest.approx(log_jacobian[0])
    assert abs(stats.skew(transported[:, 0])) < 0.2 < abs(stats.skew(points[:, 0])) / 2
    assert abs(np.corrcoef(transported[:, 0], transported[:, 1] ** 2)[0, 1]) < 0.08


@pytest.mark.parametrize("components", [[0], [0, 1]])
def test_the_gradient_that_nuts_sees(mixture, components):
    warp, z = WarpU(OBJECTIVE, mixture.select(np.array(components))), np.array([0.4, -1.2])
    expected = reference.differences(lambda z: warp.value_and_gradient(z)[0], z)
    assert_allclose(warp.value_and_gradient(z)[1], expected, rtol=1e-7)


@pytest.mark.parametrize("kind", [Nuts, Independence])
def test_a_poor_mixture_leaves_the_draws_exact(mixture, kind):
    settings = (50, 2000, 0.8, 10) if kind is Nuts else (50, 2)
    with closing(
        kind(OBJECTIVE, mixture, np.random.default_rng(0).spawn(2), *settings, lambda *_: None)
    ) as chains:
        chains.advance(2000)
        record = {
            name: np.concatenate([chain[name] for chain in chains.collect()]) for name in ("point", "lp")
        }
    u, m = record["point"][::5].T
    assert stats.kstest(np.exp(u), stats.gamma(3).cdf).pvalue > 0.01
    assert stats.kstest(m / np.exp(u / 2), "norm").pvalue > 0.01
    assert_allclose(record["lp"], OBJECTIVE.values(record["point"]), atol=1e-9)


def test_pausing_nuts_changes_no_draw(mixture):
    """nutpie's background sampler is paused, inspected and resumed. This fails if it stops supporting that."""

    def run(*lengths):
        rngs = np.random.default_rng(0).spawn(1)
        with closing(Nuts(OBJECTIVE, mixture, rngs, 20, 90, 0.8, 10, lambda: None)) as chains:
            for length in lengths:
                chains.advance(length)
                (chain,) = chains.collect()
                assert len(chain["point"]) == len(chain["energy"]) == length
        return chain["point"]

    assert_allclose(run(10, 11, 90), run(90), rtol=1e-12)


@pytest.mark.parametrize("sampler", ["nuts", "independence"])
def test_nothing_is_learned_once_the_returned_run_has_begun(sampler, monkeypatch):
    events = []

    def logged(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: events.append(name) or original(*a, **k))

    logged(Adaptation, "_refit")
    logged(Nuts if sampler == "nuts" else Independence, "__init__")
    verdicts = iter([True])  # The first run counts as too slow.
    monkeypatch.setattr(sampling._Run, "_too_slow", lambda *_, **__: next(verdicts, False))
    assert DEFAULT.sample(X, Y, sampler, target_ess=300, **QUIET).converged
    assert events[-2:] == ["_refit", "__init__"] and events.count("__init__") == 2


def test_auto_takes_nuts_for_small_problems_and_the_faster_sampler_for_others(monkeypatch):
    assert DEFAULT.sample(X, Y, target_ess=400, **QUIET).method == "NUTS"
    monkeypatch.setattr(bg.Dense, "cost", lambda *_: (1e-3, 1e3))
    fit = DEFAULT.sample(X, Y, target_ess=400, **QUIET)
    assert fit.method == "independence" and "by the independence sampler" in repr(fit)
    assert DEFAULT.sample(X, Y, "nuts", target_ess=400, **QUIET).method == "NUTS"


def test_the_cost_of_proposals_follows_their_acceptance():
    assert proposals_per_effective_draw(np.zeros(100)) == pytest.approx(1)
    assert proposals_per_effective_draw(np.r_[np.zeros(25), np.full(75, -np.inf)]) == pytest.approx(7)


def test_ctrl_c_late_in_a_run_keeps_every_chain(monkeypatch):
    # Otherwise the length of a chain's turn, and so the shortest chain, depends on the machine's speed.
    monkeypatch.setattr("bayesgp.inference.mcmc.nuts._SHORTEST_TURN", 1e-9)
    ticks = iter(range(10**9))
    monkeypatch.setattr(
        progress.Reporter, "advance", lambda *_: next(ticks) == 11_400 and _thread.interrupt_main()
    )
    with pytest.warns(bg.FitWarning, match="interrupted"):
        fit = DEFAULT.sample(X, Y, draws=4000, cores=2, **QUIET)
    assert fit.posterior.sizes["chain"] == 4 and 2600 < fit.posterior.sizes["draw"] < 4000


def test_a_long_run_says_at_once_how_long_it_will_take(monkeypatch, capsys):
    monkeypatch.setattr(bg.Dense, "cost", lambda *_: (1.0, 1e3))
    monkeypatch.setattr(progress.Reporter, "stage", lambda *_: _thread.interrupt_main())
    with pytest.raises(KeyboardInterrupt):
        DEFAULT.sample(X, Y, cores=1)
    assert "Expected time: about" in capsys.readouterr().err
