"""What a kernel saves is declared in the registry, whatever else the object holds."""

import json

import numpy as np
import pytest
import xarray as xr
from reference import B_X, B_Y

import bayesgp as bg
from bayesgp.storage import registry
from bayesgp.storage.encoding import decode, encode


def test_an_extra_attribute_changes_nothing_in_the_file(tmp_path):
    plain, marked = bg.Matern52(1.0, variance=2), bg.Matern52(1.0, variance=2)
    marked.remark = "not part of the model"
    for name, kernel in {"plain": plain, "marked": marked}.items():
        bg.GP(kernel + 1.5, mean=0, noise_sd=0.2).condition(B_X, B_Y).save(tmp_path / name)
    first, second = (xr.load_datatree(tmp_path / name, engine="h5netcdf") for name in ("plain", "marked"))
    xr.testing.assert_identical(first, second)
    assert not hasattr(bg.load(tmp_path / "marked").gp.kernel.children[0], "remark")


def test_every_attribute_of_our_kernels_is_declared():
    """One that the registry lacks would be lost from a file without a word."""
    radial = bg.ExpQuad() + bg.Matern12() + bg.Matern32() + bg.Matern52() + bg.RatQuad()
    waves = bg.Periodic() * bg.Cosine() * bg.Changepoint(bg.SHO(), bg.SpectralMixture(2))
    others = bg.Linear().exp() + bg.NeuralNetwork() ** 2 + bg.White().scale(abs) + bg.Constant().warp(abs)
    others += (
        bg.RandomWalk().warp("log") + bg.IntegratedRandomWalk().warp("months") + bg.Group(0) + bg.Coregion(0)
    )
    nodes = {type(node): node for _, node in (radial + waves + others).walk()}
    for saved in registry.KERNELS:
        if saved.kind not in (bg.Kernel, bg.Stationary):
            assert set(nodes[saved.kind].attributes()) == {field.attribute for field in saved.fields}


def test_the_names_in_a_file_are_fixed():
    kernel = bg.Linear(A=np.eye(1), columns="t", name="trend")
    A = {"type": "array", "dtype": "float64", "shape": [1, 1], "values": [1.0]}
    assert json.loads(json.dumps(encode(kernel))) == {
        "type": "kernel",
        "class": "Linear",
        "settings": {"variance": None, "sd": None},
        "children": [],
        "attributes": {"columns": ["t"], "name": "trend", "isotropic": False, "A": A},
    }


def test_a_field_with_a_default_is_written_only_when_it_is_used(monkeypatch):
    older, kernel = encode(bg.White()), bg.White()
    saved = next(saved for saved in registry.KERNELS if saved.kind is bg.White)
    with monkeypatch.context() as patch:
        patch.setattr(saved, "fields", [*saved.fields, registry.Field("within", "group", default=None)])
        assert decode(older).group is None
        assert encode(decode(older)) == older
        kernel.group = "site"
        newer = encode(kernel)
        assert decode(newer).group == "site"
    with pytest.raises(ValueError, match="no 'within' in White, so it may come from a newer one"):
        decode(newer)
