"""`python -m paddlejax script.py ARGS`: what `python` does, with `import paddle` giving paddlejax."""

import sys

from paddlejax._cli.launch import launch

if __name__ == "__main__":
    launch(sys.argv[1:])
