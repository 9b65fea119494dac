"""Where things are in the checkout."""

from pathlib import Path

# A new process that starts here can import these modules.
SUPPORT = Path(__file__).parent
ROOT = SUPPORT.parents[1]
