"""Progress goes to standard error, and the tables to standard output."""

import sys
import time


def say(text: str) -> None:
    print(time.strftime("%H:%M:%S"), text, file=sys.stderr, flush=True)
