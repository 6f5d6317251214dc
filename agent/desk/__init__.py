"""A small support desk: the agent that the CLI and the dev server run, and a model for your own.

Its tools use only turnkeep's public names.
"""
