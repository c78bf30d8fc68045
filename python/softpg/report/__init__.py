"""Statistics, figures and a web page for the results of a sweep."""

from softpg.report.across import normalized, overall
from softpg.report.figures import figures
from softpg.report.intervals import Interval, interquartile_mean, interval
from softpg.report.page import write
from softpg.report.recovery import recovery
from softpg.report.study import Study

__all__ = [
    "Interval",
    "Study",
    "figures",
    "interquartile_mean",
    "interval",
    "normalized",
    "overall",
    "recovery",
    "write",
]
