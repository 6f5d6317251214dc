"""Evaluation: run cases through an agent, store what came of each, and compare runs.

Names are imported on first use, so that reading stored runs does not load LangChain.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
