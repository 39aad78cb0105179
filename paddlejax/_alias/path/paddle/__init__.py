"""What a child process finds as `paddle`. It puts paddlejax in its own place.

The child may be another Python, which lacks paddlejax. That one gets the Paddle it has itself.
"""

import importlib
import importlib.util
import os
import sys

_placeholder = sys.modules.pop("paddle")  # Keeps these globals alive.
if importlib.util.find_spec("paddlejax"):
    importlib.import_module("paddlejax").install_as_paddle()
else:
    _entry = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    sys.path[:] = [entry for entry in sys.path if entry != _entry]
    importlib.import_module("paddle")
