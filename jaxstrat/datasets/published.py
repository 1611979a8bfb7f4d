"""Published count tables."""

import pandas as pd


def vitamin_a() -> pd.DataFrame:
    """The vitamin A trial of Sommer and Zeger (1991): 23,682 children in northern Sumatra.

    `assigned` is the arm, `received` whether the child got the supplement, and `n` the count.
    Villages were randomised; like the paper, the table treats children as independent.
    """
    rows = [
        (0, 0, 0, 74),
        (0, 0, 1, 11_514),
        (1, 0, 0, 34),
        (1, 0, 1, 2_385),
        (1, 1, 0, 12),
        (1, 1, 1, 9_663),
    ]
    return pd.DataFrame(rows, columns=["assigned", "received", "survived", "n"])
