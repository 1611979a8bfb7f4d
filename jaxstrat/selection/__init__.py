"""Selection models, from Heckman's to systems with an endogenous treatment."""
