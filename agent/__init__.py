"""turnkeep: a LangGraph agent whose conversations survive crashes, double clicks and a dead Redis.

Names are imported on first use, so that the command line starts without loading LangChain.
`__init__.pyi` lists them.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
