"""Why a member of a batch has, or lacks, a regular answer."""

from enum import IntEnum


class Status(IntEnum):
    """Numerical trouble travels as one of these codes, never as a NaN."""

    OK = 0
    NOT_CONVERGED = 1
    BOUNDARY = 2
    NOT_IDENTIFIED = 3
    COLLAPSED_SCALE = 4
    NOT_FINITE = 5
    SEPARATION = 6
    RHO_OUT_OF_RANGE = 7
    HIGHER_AT_THE_BOUNDARY = 8
