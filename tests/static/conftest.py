import pytest

import paddlejax as paddle
from paddlejax import static


@pytest.fixture
def run(engine):
    """Static mode with fresh programs. The value runs the startup program once, and then the main one."""
    executor, started = static.Executor(), []

    def run(*fetches, program=None, **feed):
        if not started:
            started.append(executor.run(static.default_startup_program()))
        return executor.run(program, feed, list(fetches))

    paddle.enable_static()
    try:
        with (
            static.program_guard(static.Program(), static.Program()),
            static.scope_guard(static.Scope()),
            paddle.utils.unique_name.guard(),
        ):
            yield run
    finally:
        paddle.disable_static()
