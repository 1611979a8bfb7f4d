"""Published count tables, and synthetic look-alikes of studies whose data are confidential."""

from jaxstrat.datasets.enrolment import ofa, ofa_truth
from jaxstrat.datasets.published import vitamin_a
from jaxstrat.datasets.risk_communication import LIVORNO_ORDERS, livorno, livorno_truth

__all__ = ["LIVORNO_ORDERS", "livorno", "livorno_truth", "ofa", "ofa_truth", "vitamin_a"]
