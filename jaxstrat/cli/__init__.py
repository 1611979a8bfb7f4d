"""The command line. Results go to standard output; progress and errors to standard error."""

from pathlib import Path
from typing import Annotated, Any

import typer

import jaxstrat as js

BAD_INPUT, NOT_CONVERGED = 2, 1

app = typer.Typer(
    help="Causal inference by principal stratification and selection models.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


@app.command()
def fit(
    spec: Annotated[Path, typer.Argument(help="The model, as a TOML file.")],
    data: Annotated[list[Path], typer.Argument(help="Tables to fit it to, each by itself.")],
    out: Annotated[
        Path | None, typer.Option(help="Save the fit here; with several tables, in this folder.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="In place of the specification's seed.")] = None,
) -> None:
    """Fit a model to CSV, TSV, Parquet, Excel, Stata, SAS or SPSS files."""
    from jaxstrat.cli.spec import read_spec

    try:
        destinations = _destinations(out, data, spec)
        job = read_spec(spec)
        options: dict[str, Any] = job.fit_options | ({} if seed is None else {"seed": seed})
        fits = job.model.fit_many([job.read(path) for path in data], **options)
        headings = [f"== {path}\n" * (len(data) > 1) for path in data]
        typer.echo(
            "\n\n".join(
                f"{heading}{result}" for heading, result in zip(headings, fits, strict=True)
            )
        )
        for destination, result in zip(destinations, fits, strict=False):
            result.save(destination)
    except (js.DataError, js.ModelError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(BAD_INPUT) from None
    _exit(*fits)


@app.command()
def demo() -> None:
    """Analyse the vitamin A trial of Sommer and Zeger (1991)."""
    model = js.PrincipalStrata(
        js.noncompliance(assigned="assigned", received="received", one_sided=True),
        outcome=js.Bernoulli("survived ~ 1"),
        exclusion=["never"],
    )
    result = model.fit(js.datasets.vitamin_a(), counts="n", seed=1, ess=10_000)
    effect = 1000 * result.summary().loc["effect[complier]", ["estimate", "lower", "upper"]]
    typer.echo(f"The vitamin A trial (Sommer and Zeger 1991)\n\n{result}\n")
    typer.echo(
        f"Among compliers, vitamin A saved {effect['estimate']:.1f} lives in 1,000 "
        f"(95% interval {effect['lower']:.1f} to {effect['upper']:.1f})."
    )
    _exit(result)


def _destinations(out: Path | None, data: list[Path], spec: Path) -> list[Path]:
    if out is None:
        return []
    paths = [out / f"{p.stem}.fit" for p in data] if len(data) > 1 or out.is_dir() else [out]
    if len({path.resolve() for path in (*paths, *data, spec)}) < len(paths) + len({*data}) + 1:
        raise js.ModelError(f"--out {out} would write over an input, or two fits to one file.")
    return paths


def _exit(*fits: Any) -> None:
    if not all(result.converged for result in fits):
        raise typer.Exit(NOT_CONVERGED)
