import itertools
import re

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

import bayesgp as bg
from bayesgp.inference.objective import compiled

SINE = bg.datasets.six_point_sine()
RANGES = {"lengthscale": (1e-5, 3), "variance": (1e-5, 10), "noise_variance": (0, 1)}


def explorer(gp):
    return bg.explore(gp, SINE["x"], SINE["y"], ranges=RANGES, truth=np.sin, limits=(0, 10))


def move(widget, values):
    for slider, value in zip(widget.sliders.values(), values, strict=True):
        slider.value = value


def test_every_corner_draws_the_right_fit_and_compiles_no_model():
    before, widget = len(compiled._cache), explorer(bg.GP(bg.ExpQuad(), mean=0.0))
    assert {name: (slider.min, slider.max) for name, slider in widget.sliders.items()} == RANGES
    x, y, pictures = SINE["x"].to_numpy(), SINE["y"].to_numpy(), set()
    for lengthscale, variance, noise in itertools.product(*RANGES.values()):
        move(widget, (lengthscale, variance, noise))
        S = reference.expquad(x, x, lengthscale, variance) + noise * np.eye(6)
        terms = y @ np.linalg.solve(S, y) / 2, np.linalg.slogdet(S)[1] / 2
        assert_allclose(list(widget.terms.values()), terms, rtol=1e-5, atol=1e-8)
        cross = reference.expquad(widget.prediction["x"].values, x, lengthscale, variance)
        assert_allclose(widget.prediction.f_mean, cross @ np.linalg.solve(S, y), atol=1e-5)
        pictures.add(bytes(widget.picture.value))
    assert len(pictures) >= 7 and len(compiled._cache) == before


@pytest.mark.parametrize(
    "gp",
    [bg.GP(bg.ExpQuad(), mean=0.0), bg.GP(bg.ExpQuad(0.5, variance=1), mean=0.0, noise_variance=0)],
    ids=["learned", "all fixed"],
)
def test_the_button_finds_the_best_likelihood(gp):
    widget = explorer(gp)
    widget.button.click()
    x, y = SINE["x"].to_numpy(), SINE["y"].to_numpy()

    def likelihood(lengthscale, variance, noise):
        return reference.log_likelihood(reference.expquad(x, x, lengthscale, variance) + noise * np.eye(6), y)

    grid = itertools.product(np.linspace(0.1, 3, 15), np.geomspace(0.1, 10, 12), [0, 0.01, 0.3])
    assert likelihood(*(s.value for s in widget.sliders.values())) >= max(itertools.starmap(likelihood, grid))


def test_any_kernel_gets_a_slider_for_each_number():
    X = np.random.default_rng(0).uniform(0, 5, (20, 2))
    widget = bg.explore(bg.ExpQuad(name="a") + bg.Linear(variance=1, name="b"), X, X[:, 1], column=1)
    assert list(widget.sliders) == [
        "a_lengthscale[x0]",
        "a_lengthscale[x1]",
        "a_variance",
        "b_variance",
        "noise_variance",
        "mean",
    ]
    before = widget.terms
    widget.sliders["b_variance"].value = 3.0
    assert widget.terms["complexity"] > before["complexity"]


@pytest.mark.parametrize(
    ("ranges", "message"),
    [({"lenghtscale": (0, 1)}, "Did you mean"), ({"variance": (-1, 1)}, "range of variance")],
)
def test_bad_ranges(ranges, message):
    with pytest.raises(ValueError, match=message):
        bg.explore(bg.ExpQuad(), SINE["x"], SINE["y"], ranges=ranges)


def test_a_slider_is_lengthened_and_moved_in_one_message(monkeypatch):
    """Otherwise a browser sends the old value back, or the old end. `.ci/browser` runs one."""
    widget = bg.explore(
        bg.GP(bg.ExpQuad(), mean=0.0), SINE["x"], SINE["y"], ranges={"lengthscale": (1e-5, 1)}
    )
    slider, messages = widget.sliders["lengthscale"], []
    monkeypatch.setattr(slider.comm, "send", lambda data, buffers: messages.append(data["state"]))
    monkeypatch.setattr(slider.comm, "kernel", object(), raising=False)
    widget.button.click()
    assert list(messages[0]) == ["min", "max", "step", "value"]
    assert messages[0]["max"] == messages[0]["value"] == slider.value > 1.4


def test_steps_suit_the_arrow_keys_and_end_at_the_value():
    widget = bg.explore(bg.GP(bg.ExpQuad(), noise_sd=0.1), SINE["x"], SINE["y"], ranges={"variance": (0, 10)})
    for _ in ("at the start", "at the estimate"):
        for name, place in {"lengthscale": np.log10, "variance": float, "mean": float}.items():
            slider = widget.sliders[name]
            assert 100 <= (slider.max - slider.min) / slider.step <= 400
            steps = (place(slider.value) - slider.min) / slider.step
            assert steps == pytest.approx(round(steps))
        widget.button.click()


def test_the_title_adds_the_two_terms_up():
    widget = explorer(bg.GP(bg.ExpQuad(), mean=0.0))
    shown = re.search(
        r"data fit (\S+) \+ complexity (\S+) = (\S+)", widget.figure.axes[0].get_title()
    ).groups()
    assert_allclose(np.array(shown, float), [*widget.terms.values(), sum(widget.terms.values())], rtol=1e-3)
    assert widget._repr_mimebundle_()["text/plain"] == "<bayesgp explorer>"
