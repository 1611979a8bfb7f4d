"""Chapter 2 of Licari (2019) on SYNTHETIC data: `python examples/risk_communication.py FOLDER`.

Residents are told of cancer mortality as a percentage of excess risk (%ER, arm 1) or as a time
needed to harm (TNH, arm 0). Does the index change their concern, and how they rank three cancers,
among those who would answer from the figures under both?
"""

import argparse
from pathlib import Path

import pandas as pd
from numpyro.distributions import Normal

import jaxstrat as js

TERMS = "age + male + smoking + numerate"
CANCERS = ("SGC", "TGC", "LC")

# They answer from the figures always, never, or under one index only.
WHO = {"11": "AE", "00": "NE", "10": "C_TNH", "01": "C_ER"}
STRATA = js.Strata(("risk_index", "%ER"), [js.Intermediate("used_data")]).rename(WHO)

THESIS_PRIORS = {"membership[*]": Normal(0, 10), "outcome[*]": Normal(0, 10)}


def concern_model(**settings):
    """With the default priors, unless given `priors=THESIS_PRIORS`."""
    concerned = js.Bernoulli(f"concerned ~ {TERMS}", missing="at random")
    return js.PrincipalStrata(
        STRATA, concerned, sequence=list(WHO.values()), whole_sample=True, **settings
    )


def ranking_model(**settings):
    rank = js.Ranking(f"rank ~ {TERMS}", orders=js.datasets.LIVORNO_ORDERS)
    return js.PrincipalStrata(
        STRATA, rank, sequence=list(WHO.values()), whole_sample=True, **settings
    )


def show(title, table):
    print(f"\n{title} (synthetic data)\n{table.to_string(float_format='{:.3f}'.format)}")


def describe(table):
    """Tables 2.1 and 2.2."""
    columns = pd.get_dummies(table.drop(columns="risk_index"), columns=["smoking", "rank"])
    show("Table 2.1: means by index", columns.groupby(table["risk_index"]).mean().T)
    cells = columns.groupby([table["risk_index"], "used_data"])
    show("Table 2.2: means by index and answer", cells.mean().T)


def posterior(fit, names, truth):
    """Medians and the ends of 95% and 90% intervals, beside the generator's values."""
    if not fit.converged:
        print(f"\nNOT CONVERGED: {fit.failure}")
    draws = pd.DataFrame({name: fit.draws(name).ravel() for name in names})
    quantiles = draws.quantile([0.5, 0.025, 0.975, 0.05, 0.95]).rename("{:.1%}".format)
    return quantiles.T.join(truth)


def concern(table, truth, **options):
    """Tables 2.3 and 2.4."""
    fit = concern_model().fit(table, **options)
    truth = truth.rename(lambda name: name.replace("concerned, ", ""))  # a sole outcome is unnamed
    overall = [*(f"share[{who}]" for who in WHO.values()), "effect[used_data, all]", "effect[all]"]
    show("Table 2.3: strata, and the effect on concern", posterior(fit, overall, truth))
    within = [f"effect[{who}]" for who in WHO.values()]
    show("Table 2.4: principal effects on concern", posterior(fit, within, truth))


def ranking(table, truth, folder, **options):
    """Tables 2.5 to 2.8, and Figure 2.1."""
    fit = ranking_model().fit(table, **options)
    overall = [*(f"share[{who}]" for who in WHO.values()), "effect[used_data, all]"]
    overall += [f"effect[rank: {cancer} first, all]" for cancer in CANCERS]
    show("Table 2.5: strata, and the effects on the ranking", posterior(fit, overall, truth))
    within = [f"effect[rank: {x} first, {who}]" for who in WHO.values() for x in CANCERS]
    show("Table 2.6: principal effects on the ranking", posterior(fit, within, truth))
    pairs = fit.summary().filter(regex="before .*, all", axis=0).index
    show("Table 2.7: which of two cancers alarms more", posterior(fit, pairs, truth))
    sucras = [f"mean[rank: SUCRA {x}, all, {arm}]" for x in CANCERS for arm in (0, 1)]
    show("Table 2.8: SUCRA under TNH (0) and %ER (1)", posterior(fit, sucras, truth))

    figure = fit.plot("rankogram")
    figure.supxlabel("Figure 2.1: cumulative rankograms (synthetic data)")
    for axes, index in zip(figure.axes, ("TNH", "%ER"), strict=True):
        axes.set_title(index)
    figure.savefig(folder / "figure-2.1.png")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the figure")
    parser.add_argument("--quick", action="store_true", help="a short run of low precision")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    options = {"seed": 1} | ({"ess": 100, "max_draws": 8000} if arguments.quick else {})

    table = js.datasets.livorno()
    truth = js.datasets.livorno_truth(n=10**6)  # the chapter's estimands are the population's
    describe(table)
    concern(table, truth, **options)
    ranking(table, truth, arguments.folder, **options)


if __name__ == "__main__":
    main()
