"""report.html: how a run went, and what a model gets wrong."""

from .page import write_report

__all__ = ["write_report"]
