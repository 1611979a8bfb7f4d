"""The three models of Licari (2019), chapters 1 and 2, written by hand for NumPyro.

Nothing here imports jaxstrat. The likelihoods follow the thesis and the default priors follow
docs/models.md, so these also serve as references in tests. Parameters have jaxstrat's names and
its sign: a probit stops at its step with probability Phi(+index).
"""
