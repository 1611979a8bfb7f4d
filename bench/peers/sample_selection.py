"""R's sampleSelection, by maximum likelihood from its one two-step start."""

import io
import shutil
import subprocess
import tempfile
from pathlib import Path

import pandas as pd

NAME = "sampleSelection"
_SCRIPT = """
suppressMessages(library(sampleSelection))
tables <- split(all <- read.csv(commandArgs(TRUE)), all$table)
fit <- function(table) selection({selection}, {outcome}, data = table)
invisible(fit(head(tables[[1]], 1000)))
seconds <- sum(system.time(fits <- lapply(tables, fit))[1:2])
write.csv(data.frame(seconds, loglik = sapply(fits, function(one) one$maximum)))
"""


def absent():
    """Why it cannot run here, or None."""
    if not shutil.which("Rscript"):
        return "Rscript is not on the path"
    check = subprocess.run(["Rscript", "-e", f"library({NAME})"], capture_output=True, check=False)
    return f"R has no package {NAME}" if check.returncode else None


def fit(model, tables):
    """Each table's log likelihood, and the CPU seconds for all. Reading them is not counted."""
    with tempfile.TemporaryDirectory() as folder:
        data, script = Path(folder, "tables.csv"), Path(folder, "fit.R")
        pd.concat(dict(enumerate(tables)), names=["table", "row"]).to_csv(data)
        script.write_text(_SCRIPT.format(selection=model.selection, outcome=model.outcome))
        output = subprocess.run(["Rscript", script, data], capture_output=True, check=True).stdout
    results = pd.read_csv(io.BytesIO(output))
    return results["loglik"].to_numpy(), results["seconds"].iloc[0]
