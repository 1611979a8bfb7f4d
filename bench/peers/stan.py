"""CmdStan's NUTS, on a vectorised program written out for each case."""

import hashlib
import logging
import re
from pathlib import Path

import numpy as np

NAME = "Stan"
BUILD = Path(__file__).parents[1] / "build"


def absent():
    """Why Stan cannot run here, or None."""
    try:
        import cmdstanpy

        cmdstanpy.cmdstan_path()
    except (ImportError, ValueError) as error:
        return str(error)
    logging.getLogger("cmdstanpy").disabled = True
    return None


def _shares(link, terms, rows, strata):
    """Statements that define `p{stratum}` for these strata, computing only what they need."""
    a, b = f"({terms} * a)", f"({terms} * b)"
    vector = f"vector[{rows}]"
    if link == "logit":
        lines = [
            f"{vector} ea = exp({a}); {vector} eb = exp({b}); {vector} last = inv(1 + ea + eb);"
        ]
        formulas = ["ea .* last", "eb .* last", "last"]
    else:
        lines = [f"{vector} first = Phi({a});"]
        lines += [f"{vector} second = Phi({b});"] * (max(strata) > 0)
        formulas = ["first", "(1 - first) .* second", "(1 - first) .* (1 - second)"]
    return lines + [f"{vector} p{stratum} = {formulas[stratum]};" for stratum in strata]


def _likelihood(problem, k, group):
    case, weighted = problem.case, bool((group.weight != 1).any())
    lines = _shares(case.link, f"W{k}", f"n{k}", [stratum for stratum, _ in group.components])
    if group.components[0][1] >= 0:
        index = f"X{k} * slopes" if case.covariates else f"zeros_vector(n{k})"
        lines.append(f"vector[n{k}] index = {index};")
    terms = []
    for stratum, cell in group.components:
        intercept = f"intercepts[{problem.intercept[cell] + 1}]"
        if cell < 0:
            terms.append(f"p{stratum}")
        elif case.family == "binary":
            terms.append(f"p{stratum} .* {_cdf(case)}((2 * y{k} - 1) .* (index + {intercept}))")
        elif len(group.components) == 1 and not weighted:
            scale = f"sigma[{problem.equation.scale_index[cell] + 1}]"
            lines.append(f"y{k} ~ normal(index + {intercept}, {scale});")
            terms.append(f"p{stratum}")
        else:
            scale = f"sigma[{problem.equation.scale_index[cell] + 1}]"
            kernel = f"square(y{k} - index - {intercept}) * (-0.5 / square({scale})) - log({scale})"
            terms.append(f"p{stratum} .* exp({kernel})")
    logs = f"log({' + '.join(terms)})"
    lines.append(f"target += {f'dot_product(w{k}, {logs})' if weighted else f'sum({logs})'};")
    return "{\n" + "\n".join(lines) + "\n}"


def _cdf(case):
    return "Phi" if case.link == "probit" else "inv_logit"


def program(problem):
    model, case, terms = problem.model, problem.case, problem.model.membership_terms
    tables = [
        f"int n{k}; vector[n{k}] w{k}; vector[n{k}] y{k}; matrix[n{k}, {terms}] W{k};"
        + f" matrix[n{k}, {terms - 1}] X{k};" * (terms > 1)
        for k in [*range(len(problem.groups)), "all"]
    ]
    index = "Xall * slopes" if case.covariates else "zeros_vector(nall)"
    mean = _cdf(case) if case.family == "binary" else ""
    averages = [
        f"means[{cell + 1}] = dot_product(wall .* p{stratum}, {mean}(index + "
        f"intercepts[{problem.intercept[cell] + 1}])) / dot_product(wall, p{stratum});"
        for cell, (stratum, _) in enumerate(problem.equation.cells)
    ]
    lines = [
        "data {", *tables,
        f"vector[{model.first_scale}] centre; vector[{model.first_scale}] spread; real rate; }}",
        f"parameters {{ vector[{terms}] a; vector[{terms}] b;",
        f"vector[{1 + max(problem.intercept)}] intercepts;",
        f"vector[{terms - 1}] slopes; vector<lower=0>[{problem.equation.scales}] variances; }}",
        f"model {{ vector[{problem.equation.scales}] sigma = sqrt(variances);",
        "variances ~ inv_gamma(1, rate);",
        "append_row(append_row(a, b), append_row(intercepts, slopes)) ~ normal(centre, spread);",
        *(_likelihood(problem, k, group) for k, group in enumerate(problem.groups)), "}",
        f"generated quantities {{ vector[3] shares; vector[{len(problem.intercept)}] means; {{",
        *_shares(case.link, "Wall", "nall", [0, 1, 2]), f"vector[nall] index = {index};",
        *(f"shares[{k + 1}] = dot_product(wall, p{k}) / sum(wall);" for k in range(3)),
        *averages, "} }",
    ]  # fmt: skip
    return "\n".join(lines)


def _compiled(problem):
    import cmdstanpy

    source = program(problem)
    path = BUILD / f"model_{hashlib.sha256(source.encode()).hexdigest()[:12]}.stan"
    if not path.exists():
        BUILD.mkdir(exist_ok=True)
        path.write_text(source)
    return cmdstanpy.CmdStanModel(
        stan_file=path, stanc_options={"O1": True}, cpp_options={"STAN_NO_RANGE_CHECKS": True}
    )


def sample(problem, dense, warmup, draws):
    """Named draws, and Stan's own count of seconds, which leaves out reading the data."""
    prior, structure = problem.prior, problem.model
    data = {"centre": prior.mean, "spread": prior.sd, "rate": 0.1 * prior.residual_variance.item()}
    for k, group in [*enumerate(problem.groups), ("all", problem.everyone)]:
        data |= {
            f"n{k}": len(group.y),
            f"w{k}": group.weight,
            f"y{k}": group.y,
            f"W{k}": group.membership,
        }
        data |= {f"X{k}": group.covariates} if problem.case.covariates else {}
    a, b = structure.node_coefficients(problem.start)
    _, coefficients, log_scales = np.split(
        problem.start, [structure.first_coefficient, structure.first_scale]
    )
    intercepts, slopes = np.split(coefficients, [1 + max(problem.intercept)])
    start = {
        "a": a,
        "b": b,
        "intercepts": intercepts,
        "slopes": slopes,
        "variances": np.exp(2 * log_scales),
    }
    start = {name: values for name, values in start.items() if len(values)}
    fit = _compiled(problem).sample(
        data,
        chains=1,
        seed=problem.case.seed,
        inits=start,
        iter_warmup=warmup,
        iter_sampling=draws,
        metric="dense_e" if dense else "diag_e",
        show_progress=False,
    )
    values = fit.stan_variables()
    vectors = np.hstack([0.5 * np.log(values[k]) if k == "variances" else values[k] for k in start])
    seconds = re.search(r"([\d.]+) seconds \(Total\)", Path(fit.csv_files[0]).read_text())
    return problem.in_user_units(vectors, values["shares"], values["means"]), float(seconds[1])
