"""The only way a table becomes arrays: files, columns, formulas and checks."""
