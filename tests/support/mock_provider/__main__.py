"""Serve until ended. Prints the base URL; `GET <base URL>/log` has the count and the rejections."""

import argparse
import pkgutil
import threading

from tests.support.mock_provider import PROFILES, MockProvider

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--port", type=int, default=0)
parser.add_argument("--profile", choices=PROFILES, default="openai")
parser.add_argument("--reply", type=pkgutil.resolve_name, default="tests.support.models:obey")
with MockProvider(**vars(parser.parse_args()), keep_requests=False) as provider:
    print(provider.url, flush=True)
    threading.Event().wait()
