"""Unit tests for a pipeline: the real engine and isolate, with scripted commands and virtual time."""

from ci_service.testing.ci import CI
from ci_service.testing.records import BuiltImage, Comment, RanCommand, Result
from ci_service.testing.rig import Rig
from ci_service.testing.runs import Run

__all__ = ["CI", "BuiltImage", "Comment", "RanCommand", "Result", "Rig", "Run"]
