"""The principal-strata mixture: its density, estimands and Gibbs sweep."""
