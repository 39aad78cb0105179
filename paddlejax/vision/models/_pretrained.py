"""Nothing is downloaded."""

from paddlejax.core.errors import Unimplemented


def refuse_pretrained(pretrained: bool, model: str) -> None:
    if pretrained:
        raise Unimplemented(f"{model}(pretrained=True) downloads nothing here; use set_state_dict(paddle.load(path))")
