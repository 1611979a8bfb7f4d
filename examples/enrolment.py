"""Chapter 1 of Licari (2019) on SYNTHETIC data: `python examples/enrolment.py FOLDER [--quick]`.

Applicants who score under 16 in an entry test must take a remedial course. What does exemption do
to enrolment, and to the first year's credits and grades, which exist only for those who enrol?
"""

import argparse
from pathlib import Path

from matplotlib.figure import Figure
from numpyro.distributions import InverseGamma, Normal, TransformedDistribution, transforms

import jaxstrat as js

COVARIATES = ["male", "recent_leaver", "irregular_career", "school", "school_grade", "far_away"]
TERMS = " + ".join(["margin", *COVARIATES])

# Never enrolled, always enrolled, or enrolled only if exempt; the digits are values of `active`.
STRATA = (
    js.Strata(
        "exempt",
        [
            js.Intermediate("enrolled", monotone="increasing"),
            js.Intermediate("active", defined_if="enrolled"),
        ],
    )
    .rename({"00/**": "NE", "01/*0": "OC0", "01/*1": "OC1"})
    .rename({f"11/{active}": f"AE{active}" for active in ("00", "01", "10", "11")})
    .union("AE", "11/??")
    .union("OC", "01/??")
)
SEQUENCE = [["AE00", "AE01", "AE11", "AE10"], "NE", "OC"]

SHARES = [
    f"share[{who}]" for who in ("NE", "AE", "OC", "AE00", "AE01", "AE10", "AE11", "OC0", "OC1")
]
SHARES += [f"share[{who} | {who[:2]}]" for who in ("AE00", "AE01", "AE10", "AE11", "OC0", "OC1")]
EFFECTS = [
    "effect[enrolled, all]",
    "effect[active, AE]",
    "effect[credits, AE]",
    "effect[credits, AE11]",
    "effect[grade, AE11]",
]


def scale_prior(degrees, variance):
    """For a standard deviation whose square is scaled inverse chi-squared."""
    squared = InverseGamma(degrees / 2, degrees * variance / 2)
    return TransformedDistribution(squared, transforms.PowerTransform(0.5))


# The thesis regresses the grade on credits / 3 - 2, so the slope for a credit is a third of its.
THESIS_PRIORS = {
    "membership[*]": Normal(0, 10**0.5),
    "outcome[*]": Normal(0, 10**0.5),
    "outcome[grade, *, credits]": Normal(0, 10**0.5 / 3),
    "sigma[*]": scale_prior(0.02, 1),
}


def model(**settings):
    """The chapter's model, with the default priors unless given `priors=THESIS_PRIORS`."""
    credits = js.Poisson(
        f"credits ~ {TERMS}",
        origin=6,
        step=3,
        defined_if="enrolled",
        zero_unless="active",
        slopes={"margin": "separate"},
    )
    grade = js.TruncatedLogNormal(
        f"grade ~ {TERMS} + credits",
        lower=17.667,
        upper=30.333,
        defined_if="active",
        slopes={"margin": "separate", "credits": "separate"},
        scale=[["AE"]],
    )
    settings = {"sequence": SEQUENCE, "whole_sample": True, "finite_sample": True} | settings
    return js.PrincipalStrata(STRATA, [credits, grade], **settings)


def show(title, table):
    print(f"\n{title} (synthetic data)\n{table.to_string(float_format='{:.3f}'.format)}")


def posterior(fit, names, truth):
    """Medians and 95% intervals for the sample's own units, beside the generator's values."""
    if not fit.converged:
        print(f"\nNOT CONVERGED: {fit.failure}")
    summary = fit.summary().filter(regex="^sample_", axis=0)
    summary.index = summary.index.str.removeprefix("sample_")
    return summary.reindex(names)[["median", "lower", "upper"]].join(truth)


def choose_window(applicants, **options):
    """Tables 1.1 to 1.3. Near the cutoff, exemption should be unrelated to the covariates."""
    balance = js.WindowBalance(
        running="score", cutoff=16, covariates=COVARIATES, bandwidths=[2, 2.5, 3, 3.5, 4]
    )
    print(f"Table 1.1: balance (synthetic data)\n{balance.fit(applicants, **options)}")
    # The thesis's window. The suggestion is only an upper limit, since it dilutes the edges.
    window = js.window(applicants, "score", cutoff=16, bandwidth=2.5, treated="above")
    means = window.groupby("exempt")[["enrolled", "active", "credits", "grade"]].mean()
    show("Table 1.2: means where defined", means.T)
    print(f"\nTable 1.3: the strata in each observed group\n{STRATA}")
    return window


def effects(window, truth, folder, **options):
    """Tables 1.4 and 1.5 and their figures; then 1.7 and 1.8, with another prior on the scales."""
    vague = {"sigma[*]": THESIS_PRIORS["sigma[*]"]}
    fit, other = model().sensitivity(window, priors={"vague": vague}, **options).fits.values()
    show("Table 1.4: shares", posterior(fit, SHARES, truth))
    show("Table 1.5: effects of exemption", posterior(fit, EFFECTS, truth))
    show("Table 1.7: shares, with a vague prior on the scales", posterior(other, SHARES, truth))
    show("Table 1.8: effects, with that prior", posterior(other, EFFECTS, truth))

    figure = fit.plot("posterior", [f"sample_{name}" for name in EFFECTS[2:]])
    for axes, name in zip(figure.axes, EFFECTS[2:], strict=True):
        axes.axvline(truth[name], color="black", linestyle=":")
    save(figure, folder, "1.1", "effects, with the truth dotted")

    axes, (x, y) = Figure(layout="constrained").subplots(), EFFECTS[3:]
    axes.scatter(fit.draws(f"sample_{x}"), fit.draws(f"sample_{y}"), s=4, alpha=0.2, linewidths=0)
    axes.plot(truth[x], truth[y], "k+", markersize=14)
    axes.set(xlabel="effect on credits", ylabel="effect on the grade")
    save(axes.figure, folder, "1.2", "the always active; + is the truth")


def monotonicity(window, truth, folder, **options):
    """Table 1.6 and Figure 1.3. As in the thesis, a smaller model has `active` as its outcome."""
    strata = js.truncation("exempt", observed="enrolled", monotone="increasing").rename(
        {"never": "NE", "protected": "OC", "always": "AE"}
    )
    smaller = js.PrincipalStrata(strata, js.Bernoulli(f"active ~ {TERMS}"), finite_sample=True)
    names = ["share[NE]", "share[AE]", "share[OC]", "share[harmed]", "effect[AE]"]
    truth = truth.rename({"effect[active, AE]": "effect[AE]"}).reindex(names, fill_value=0)
    axes = Figure(layout="constrained").subplots()
    for label, fit in smaller.sensitivity(window, relax=["enrolled"], **options).fits.items():
        show(f"Table 1.6: {label}", posterior(fit, names, truth).dropna())
        draws = fit.draws("sample_effect[AE]").ravel()
        axes.hist(draws, bins=30, density=True, histtype="step", label=label)
    axes.axvline(truth["effect[AE]"], color="black", linestyle=":", label="truth")
    axes.set(xlabel="effect on being active, among the always enrolled", ylabel="density")
    axes.legend(frameon=False)
    save(axes.figure, folder, "1.3", "with and without monotonicity")


def save(figure, folder, number, title):
    figure.supxlabel(f"Figure {number}: {title} (synthetic data)")
    figure.savefig(folder / f"figure-{number}.png")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the figures")
    parser.add_argument("--quick", action="store_true", help="a short run of low precision")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    options = {"seed": 1} | ({"ess": 100, "max_draws": 8000} if arguments.quick else {})

    window = choose_window(js.datasets.ofa(wide=True), **options)
    truth = js.datasets.ofa_truth()  # of the window's own 365 units, like the chapter's estimands
    effects(window, truth, arguments.folder, **options)
    monotonicity(window, truth, arguments.folder, **options)


if __name__ == "__main__":
    main()
