"""Mode search, maximum likelihood and MCMC for any differentiable target."""
