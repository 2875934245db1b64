"""Two Mauna Loa log marginal likelihoods and a posteriordb posterior, beside the published values."""

import pandas as pd

import bayesgp as bg
from benchmarks import harness

# a1, l1, a2, l2, lp, a3, l3, alpha, a4, l4, the noise variance, and the log marginal likelihood.
MAUNA_LOA = {
    "co2_monthly_1959_1997.csv": (
        34.4,
        41.8,
        3.27,
        180,
        1.44,
        0.446,
        0.957,
        17.7,
        0.197,
        0.138,
        0.0336,
        -83.215,
    ),
    "co2_monthly.csv": (66, 67, 2.4, 90, 1.3, 0.66, 1.2, 0.78, 0.18, 1.6 / 12, 0.19**2, -108.633),
}
POSTERIORDB = {"lengthscale": (6.874, 1.266), "sd": (2.442, 0.782), "noise_variance": (1.829, 0.505)}


def mauna_loa(
    a1=None, l1=None, a2=None, l2=None, lp=None, a3=None, l3=None, alpha=None, a4=None, l4=None, noise=None
):
    season = bg.ExpQuad(l2, sd=a2) * bg.Periodic(period=1, lengthscale=lp, variance=1)
    return bg.GP(
        bg.ExpQuad(l1, sd=a1) + season + bg.RatQuad(l3, alpha=alpha, sd=a3) + bg.ExpQuad(l4, sd=a4), 0, noise
    )


def main():
    folder = harness.parser(__doc__).parse_args().data
    if folder is None:
        print("Skipped everything: it needs --data DIR.")
        return
    for file, (*values, expected) in MAUNA_LOA.items():
        table = pd.read_csv(folder / file)
        data = table["t"], table["co2"] - table["co2"].mean()
        found = mauna_loa(*values).condition(*data).log_marginal_likelihood
        optimum = mauna_loa().find_MAP(*data, priors=False).log_marginal_likelihood
        print(f"{file}: {found:.3f}, published {expected}; type-II ML from default starts {optimum:.3f}")
    table = pd.read_csv(folder / "posteriordb_gp_regr.csv")
    kernel = bg.ExpQuad(bg.Prior("Gamma", alpha=25, beta=4), sd=bg.Prior("HalfNormal", sigma=2))
    gp = bg.GP(kernel, mean=0, noise_variance=bg.Prior("HalfNormal", sigma=1))
    summary = gp.sample(table["x"], table["y"], draws=2500, random_seed=1, progressbar=False).summary()
    for name, (mean, sd) in POSTERIORDB.items():
        row = summary.loc[name]
        print(
            f"gp_regr {name}: {row['mean']:.3f} ± {row['mcse_mean']:.3f} (sd {row['sd']:.3f}), published {mean} ({sd})"
        )


if __name__ == "__main__":
    main()
