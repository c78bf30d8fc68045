"""Statistics, figures and a web page for the results of a sweep."""

from softpg.report.figures import figures
from softpg.report.intervals import Interval, interval
from softpg.report.page import write
from softpg.report.study import Study

__all__ = ["Interval", "Study", "figures", "interval", "write"]
