"""The command line. Results go to standard output; progress and errors to standard error."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxstrat as js
from jaxstrat.errors import require_choice

BAD_INPUT, NOT_CONVERGED, UNFINISHED = 2, 1, 3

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

    with _reporting_errors():
        destinations = _destinations(out, data, spec)
        job = read_spec(spec)
        options: dict[str, Any] = job.fit_options | _given(seed=seed)
        fits = job.model.fit_many([job.read(path) for path in data], **options)
        headings = [f"== {path}\n" * (len(data) > 1) for path in data]
        typer.echo(
            "\n\n".join(
                f"{heading}{result}" for heading, result in zip(headings, fits, strict=True)
            )
        )
        for destination, result in zip(destinations, fits, strict=False):
            result.save(destination)
    _exit(*fits)


Scheduler = Annotated[str | None, typer.Option(help="The address of a Dask scheduler.")]
Replications = Annotated[int | None, typer.Option(help="In each cell, in place of the study's.")]
Seed = Annotated[int | None, typer.Option(help="In place of the study's seed.")]


@app.command()
def simulate(
    spec: Annotated[Path, typer.Argument(help="The study, as a TOML file.")],
    out: Annotated[Path, typer.Option(help="Its folder. The same command resumes the study.")],
    replications: Replications = None,
    seed: Seed = None,
    shard: Annotated[str | None, typer.Option(help="i/n: do the i-th of n parts, from 1.")] = None,
    time_limit: Annotated[
        float | None, typer.Option(help="Seconds after which no more work begins.")
    ] = None,
    scheduler: Scheduler = None,
) -> None:
    """Run a Monte Carlo study. This runs the Python files that the specification names."""
    from jaxstrat.cli.study_spec import read_study

    with _reporting_errors():
        settings = read_study(spec, _given(replications=replications, seed=seed))
        study = js.simulate(
            **settings, out=out, shard=shard, time_limit=time_limit, client=scheduler
        )
        if shard is None:
            typer.echo(study)
        else:  # its tables would be out of date at once, and every shard would read the store
            typer.echo(f"Shard {shard} {'ran out of time' if study.cut_short else 'is done'}.")
    raise typer.Exit(UNFINISHED if study.cut_short else 0)


@app.command()
def reproduce(
    paper: Annotated[str, typer.Argument(help="mealli-pacini")],
    out: Annotated[Path | None, typer.Option(help="Keep the study in this folder.")] = None,
    replications: Replications = None,
    seed: Seed = None,
    scheduler: Scheduler = None,
) -> None:
    """Run a paper's simulation study, and print its tables beside the published figures."""
    from jaxstrat.studies import mealli_pacini

    with _reporting_errors():
        require_choice("paper called", paper, ["mealli-pacini"])
        options = _given(replications=replications, seed=seed, out=out, client=scheduler)
        typer.echo(mealli_pacini.report(mealli_pacini.run(**options)))


@app.command()
def devices() -> None:
    """List the devices that jaxstrat would use."""
    import jax

    from jaxstrat.engine import cache, driver, sizing

    typer.echo(f"jaxstrat {js.__version__}, jax {jax.__version__}")
    for device, threads in Counter(driver.workers()).items():
        room = f"{sizing.memory(device) / 1e9:,.1f} GB"
        crew = f"{threads} thread{'s' * (threads > 1)}"
        typer.echo(f"{device.platform} {device.id}: {device.device_kind}, {room}, {crew}")
    typer.echo(f"Compiled code is kept in {cache.folder() or 'memory only'}.")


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


@contextmanager
def _reporting_errors() -> Iterator[None]:
    try:
        yield
    except (js.DataError, js.ModelError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(BAD_INPUT) from None


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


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
