"""report.html: how a run went, and what a model gets wrong."""

from .matches import Matches
from .page import write_report
from .threshold import best_threshold

__all__ = ["Matches", "best_threshold", "write_report"]
