"""Puts off Python's cycle collector while a long step is recorded.

The step's objects have no cycles and die together. Collections in the middle would promote them all, and so bring on
a full one every twenty steps, which takes a third of the time of recording.
"""

import gc

_PATIENT = 100_003  # Objects: more than a full recording has, and no threshold that a user would choose.
_usual = [0]


def postpone() -> None:
    if 0 < (threshold := gc.get_threshold()[0]) < _PATIENT:
        _usual[0] = threshold
        gc.set_threshold(_PATIENT)


def resume() -> None:
    if gc.get_threshold()[0] == _PATIENT:
        gc.set_threshold(_usual[0])
