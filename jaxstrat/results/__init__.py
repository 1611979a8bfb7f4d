"""The one kind of result: tables, draws, plots and files."""
