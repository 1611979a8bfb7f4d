"""A fit as plain text: any trouble, then the table, then the assumptions."""

import math
import textwrap
from collections.abc import Mapping

import pandas as pd

from jaxstrat.results.fit import Fit

_WIDTH = 96
_LONG = 60  # rows


def render(fit: Fit) -> str:
    used = f"{fit.rows:,} rows" + (f" holding {fit.units:,} units" if fit.units != fit.rows else "")
    if fit._draws:
        chains, length = next(iter(fit._draws.values())).shape
        how = f"; {chains:,} chains of {length:,} draws, seed {fit.seed}"
    else:
        how = "" if math.isnan(fit.loglik) else f"; log likelihood {fit.loglik:.3f}"
    paragraphs = [
        *_trouble(fit),
        f"{fit.title}\n" + f"{used}; " * (fit.rows > 0) + f"method {fit.method}{how}",
        _windows(fit, fit._balance().T) if fit._balance else _table(fit.summary()),
    ]
    if fit._tests is not None:
        paragraphs += [
            f"Test of {name} ({kind}): chi-squared {statistic:.2f} on {df} df, p = {p_value:.3g}"
            for name, kind, statistic, df, p_value in fit.tests().dropna().itertuples()
        ]
    if fit.compared:
        paragraphs.append(_side_by_side(fit))
    if fit.assumptions:
        bullets = (
            textwrap.fill(f"- {line}", _WIDTH, subsequent_indent="  ") for line in fit.assumptions
        )
        paragraphs.append("\n".join(["Assumptions", *bullets]))
    return "\n\n".join(paragraphs)


def render_comparison(fits: Mapping[str, Fit], table: pd.DataFrame) -> str:
    def cell(row: pd.Series) -> str:
        decimals = max(_decimals(row["se"], row["estimate"]) - 1, 0)
        estimate, *ends = (_number(row[k], decimals) for k in ("estimate", "lower", "upper"))
        return f"{estimate} ({', '.join(ends)})" if row["se"] > 0 else estimate

    shown = pd.DataFrame({name: table[name].apply(cell, axis=1) for name in fits})
    return "\n\n".join(
        [
            *(line for name, fit in fits.items() for line in _trouble(fit, f" ({name})")),
            f"{next(iter(fits.values())).title}\nEstimates and 95% intervals",
            shown.rename_axis(None).to_string(),
        ]
    )


def _trouble(fit: Fit, which: str = "") -> list[str]:
    lines = [f"NOT CONVERGED{which}: {fit.failure}"] if fit.failure else []
    lines += [f"Warning{which}: {warning}" for warning in fit.warnings]
    return [textwrap.fill(line, _WIDTH, subsequent_indent="  ") for line in lines]


def _table(summary: pd.DataFrame) -> str:
    means = summary.index.str.match(r"(sample_)?mean\[")
    if len(summary) > _LONG and means.any():
        return f"{_table(summary[~means])}\n(summary() also has {means.sum()} means)"
    shown = pd.DataFrame(index=summary.index.rename(None))
    decimals = [_decimals(*row) for row in summary[["se", "estimate"]].to_numpy()]
    for column in ("estimate", "se", "lower", "upper"):
        shown[column] = [_number(x, d) for x, d in zip(summary[column], decimals, strict=True)]
    if "ess" in summary:
        shown["r_hat"] = [_number(value, 3) for value in summary["r_hat"]]
        shown["ess"] = [_number(value, 0) for value in summary["ess"]]
    if (summary["status"] != "ok").any():
        shown["status"] = summary["status"]
    return shown.to_string()


def _windows(fit: Fit, table: pd.DataFrame) -> str:
    verdict = f"No window is suggested: the narrowest has a value below {fit.threshold:g}."
    if fit.suggested_bandwidth is not None:
        verdict = (
            f"Suggested bandwidth: {fit.suggested_bandwidth:g}, the widest before any value falls "
            f"below {fit.threshold:g}."
        )
    shown = table.to_string(float_format=lambda x: "<.001" if x < 0.001 else f"{x:.3f}")
    return f"{shown}\n\n{verdict}"


def _side_by_side(fit: Fit) -> str:
    modes = fit.modes.loc[list(fit.compared)]
    rows = {"log likelihood": [_number(x, 3) for x in modes["loglik"]], "status": modes["status"]}
    for name, se, estimate in fit.summary()[["se", "estimate"]].itertuples():
        rows[name] = [_number(x, _decimals(se, estimate)) for x in modes[name]]
    titles = ["reported" if shown else f"mode {k}" for k, shown in modes["reported"].items()]
    return f"Maxima\n{pd.DataFrame(rows).set_axis(titles).T.to_string()}"


def _decimals(se: float, estimate: float) -> int:
    """Enough for three digits of the standard error, or failing that four of the estimate."""
    size = se if se > 0 else abs(estimate) / 10
    return min(max(0, 2 - math.floor(math.log10(size))), 15) if 0 < size < math.inf else 0


def _number(value: float, decimals: int) -> str:
    return "-" if math.isnan(value) else f"{value:.{decimals}f}"
