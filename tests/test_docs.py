"""Every Python block of the README and of docs/ runs, and every link between the pages leads somewhere.

A page's blocks run in order, in one namespace and an empty folder. Its function below makes the files and names that
the page takes for granted, calls `run` with those names, and checks what the blocks left. A page that has no function
must run as it is.

Pages alias `paddle`, register ops and start jobs, so each gets a process. Importing takes longer than most pages do, so
those are forked from one other Python, which has imported this file and run nothing.
"""

import doctest
import gc
import json
import linecache
import os
import re
import signal
import socket
import sys
import textwrap
import types
from functools import partial
from pathlib import Path
from subprocess import PIPE, Popen
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import paddlejax as paddle
from paddlejax import nn, static
from paddlejax._engine.jax_compat import OLDER_EMITTERS
from paddlejax.utils import download

ROOT = Path(__file__).resolve().parents[1]
PAGES = {page.stem: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.M | re.S)
QUOTES_SOURCE = "architecture"  # Running its blocks would register an op twice.
RANKS, DEVICES = {"distributed": 4}, {"sharding": 8}

close = partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-5)


def blocks(page):
    """Each Python block, after enough blank lines for a traceback to give its line in the page."""
    text = page.read_text(encoding="utf-8")
    found = [each for each in FENCE.finditer(text) if each[2] == "python"]
    assert len(found) == text.count("```python"), f"{page.name} has a fence that is not closed"
    return ["\n" * text.count("\n", 0, each.start(3)) + textwrap.dedent(each[3]) for each in found]


def run_blocks(page, shell=None, **given):
    """The page's namespace, as a module, once its blocks have run."""
    module = types.ModuleType("page")
    vars(module).update(given)
    sys.modules["page"] = module  # Pickle looks for a class here.
    for number, block in enumerate(blocks(page)):
        name = f"<{page.name}, block {number}>"
        linecache.cache[name] = len(block), None, block.splitlines(keepends=True), name  # For `to_static`.
        if block.lstrip().startswith(">>>"):
            examples = doctest.DocTestParser().get_doctest(block, vars(module), name, str(page), 0)
            assert not doctest.DocTestRunner().run(examples).failed
        elif shell:
            shell.run_cell(block).raise_error()
        else:
            exec(compile(block, name, "exec"), vars(module))
    return module


def random(*shape):
    return np.random.default_rng(0).random(shape, "float32")


def save(net, prefix, **shapes):
    paddle.jit.save(net, prefix, [static.InputSpec(shape, "float32", name) for name, shape in shapes.items()])


def classifier(*prefixes):
    """Saves one at each prefix. Gives some images, and its scores for them."""
    net, images = nn.Sequential(nn.Flatten(), nn.Linear(256, 10)), random(2, 1, 16, 16)
    for prefix in prefixes:
        save(net, prefix, image=[None, 1, 16, 16])
    return images, net(paddle.to_tensor(images)).numpy()


def samples(count):
    return [(row, row.sum(keepdims=True)) for row in random(count, 8)]


def check_readme(run):
    images, scores = classifier("models/classifier/model")
    page = run(images=images)
    close(page.scores, scores)
    assert [each.tolist() for each in page.grads.values() if each.ndim == 1] == [[2] * 10]


def check_dygraph(run):
    from paddlejax.vision.models import resnet18

    Path("photos/cats").mkdir(parents=True)
    Image.new("RGB", (40, 30), "white").save("photos/cats/0.png")
    published, printed = resnet18().state_dict(), []
    paddle.save(published, "published.pdparams")
    with mock.patch.object(download, "get_weights_path_from_url", return_value="published.pdparams"):
        page = run(print=lambda *lines, sep: printed.extend(map(str, lines)))
    assert page.loss.item() < 0.1 and "_adam" in "".join(printed)
    close(page.photos[0][0].numpy(), np.ones((3, 224, 224)))
    close(page.model.fc.weight.numpy(), published["fc.weight"].numpy())


def check_static(run):
    page = run()
    assert page.resumed < page.value and Path("out/model.json").is_file()


def check_to_static(run):
    assert run().halvings(paddle.to_tensor([4.0])).tolist() == [2, 1]


def check_porting(run):
    assert run().losses[-1] < 0.2


def check_export(run):
    page = run()
    close(page.logits, page.net(paddle.to_tensor(page.x)).numpy())
    close(page.served, page.logits)
    assert page.grads["2.bias"].tolist() == [3, 3] and page.kept.tolist() == [3, 5]


def check_formats(run):
    page = run()
    assert page.config == page.Config(rate=0.1)


def check_jupyter(run):
    from IPython import InteractiveShell

    shell = InteractiveShell.instance(ipython_dir=os.getcwd())
    run(shell=shell)
    assert shell.user_ns["paddle"] is paddle


class Detector(nn.Layer):
    def forward(self, im_shape, image, scale_factor):
        rows = image.reshape([1, -1, 4])
        boxes = paddle.concat([rows[..., :2], rows[..., :2] + rows[..., 2:]], -1) * (im_shape / scale_factor).max()
        return paddle.vision.ops.matrix_nms(boxes, rows.transpose([0, 2, 1]), 0.8, 0.2, 100, 100, background_label=-1)


def check_saved_programs(run):
    images, scores = classifier("models/classifier/model", "model/inference")
    inputs = {"im_shape": np.float32([[8, 8]]), "image": random(1, 3, 8, 8), "scale_factor": np.float32([[1, 1]])}
    save(Detector(), "detector", **{name: each.shape for name, each in inputs.items()})
    detector = paddle.load_program("detector")
    page = run(images=images, detector=detector, jnp=jnp, np=np, **inputs)
    close(page.model(images), scores)
    close(page.scores.numpy(), scores)
    assert page.boxes.array.shape == (100, 6) and 0 < page.boxes.length == np.asarray(page.counts)[0] < 100
    close(np.asarray(page.boxes), detector(**inputs)[0])
    assert page.custom_relu(jnp.array([-2.0, 3.0]), slope=0.5).tolist() == [-1, 3]


def check_serving(run):
    images, scores = classifier("models/classifier/model")
    save(nn.ReLU(), "models/recogniser/model", x=[None, 3, 48, None])
    answer = run(paddle=paddle).model(images)
    assert answer.dtype == np.float32 and 0 < abs(answer - scores).max() < 0.05


def check_quantisation(run):
    net, batch = nn.Sequential(nn.Linear(8, 4)), paddle.to_tensor(random(4, 8))
    scores = net(batch).numpy()
    run(model=net, samples=[batch], input_spec=[static.InputSpec([None, 8])])
    assert 0 < abs(paddle.load_program("int8/model", precision="int8")(batch.numpy()) - scores).max() < 0.05


def check_distributed(run):
    inputs = paddle.to_tensor(random(8, 8))
    page = run(
        model=nn.Sequential(nn.Linear(8, 1), nn.BatchNorm1D(1)), dataset=samples(256), inputs=inputs, labels=inputs
    )
    assert len(page.loader) == 2 and len(page.net.parameters()) == 2  # A quarter of the batches, and one of the stages.
    assert 0 < page.loss.item() < np.inf


def check_sharding(run):
    page = run(model=nn.Sequential(nn.Linear(8, 8)), loader=paddle.io.DataLoader(samples(4), batch_size=4))
    weight = page.model[0].weight
    assert weight.placements[1] == page.dist.Shard(1)
    assert next(iter(page.loader))[0].placements[0] == page.dist.Shard(0)
    loaded = {"model": {"0.weight": paddle.zeros([8, 8])}}
    page.dist.load_state_dict(loaded, "checkpoint")
    close(loaded["model"]["0.weight"].numpy(), weight.numpy())


def check(name, folder, rank, port):
    """The life of a forked process."""
    os.chdir(folder)
    with open("output.txt", "a") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    signal.alarm(300)
    jax.config.update("jax_num_cpu_devices", DEVICES.get(name, 1))
    if name in RANKS:
        job = {"MASTER": f"127.0.0.1:{port}", "TRAINER_ID": rank, "TRAINERS_NUM": RANKS[name], "PG_TIMEOUT": 120_000}
        os.environ.update({f"PADDLE_{key}": str(value) for key, value in job.items()})
    if name != "jupyter":  # There, that is the block's work.
        paddle.install_as_paddle()
    paddle.seed(0)
    np.random.seed(0)
    function = globals().get(f"check_{name.lower().replace('-', '_')}", lambda run: run())
    function(partial(run_blocks, PAGES[name]))


def serve():
    """Reads lines of a page's name and a folder, and answers each with whether all of its processes succeeded."""
    gc.freeze()  # A child's collections then leave the shared pages alone.
    for line in sys.stdin:
        name, folder = json.loads(line)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        children = []
        for rank in range(RANKS.get(name, 1)):
            if not (child := os.fork()):
                return check(name, folder, rank, port)
            children.append(child)
        statuses = [os.waitpid(child, 0)[1] for child in children]
        print("failed" if any(statuses) else "passed", flush=True)


@pytest.fixture(scope="module")
def server():
    options = {**OLDER_EMITTERS, "xla_backend_optimization_level": 0}  # As `quick_compiles`, for JAX's own too.
    flags = " ".join(f"--{name}={value}".lower() for name, value in options.items())
    variables = os.environ | {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": flags}
    with Popen([sys.executable, __file__], stdin=PIPE, stdout=PIPE, text=True, env=variables) as process:
        yield process


@pytest.mark.skipif(sys.platform != "linux", reason="forks and jobs are tested on Linux")
@pytest.mark.parametrize("name", [name for name in PAGES if name != QUOTES_SOURCE and blocks(PAGES[name])])
def test_the_blocks_of_a_page_run(name, server, tmp_path):
    print(json.dumps([name, str(tmp_path)]), file=server.stdin, flush=True)
    assert server.stdout.readline() == "passed\n", (tmp_path / "output.txt").read_text()


def test_the_blocks_that_quote_the_source_compile():
    for block in blocks(PAGES[QUOTES_SOURCE]):
        is_table_row = block.lstrip().startswith('"')
        compile(f"{{{block}}}" if is_table_row else block, QUOTES_SOURCE, "exec")


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them from the headings."""
    titles = re.findall(r"^#+ (.*)", prose(page), re.M)
    slugs = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
    return {f"{slug}-{count}" if (count := slugs[:n].count(slug)) else slug for n, slug in enumerate(slugs)}


def links(page):
    text = re.sub(r"`[^`]*`", "", prose(page))
    found = re.findall(r"\]\(([^)\s]+)", text) + re.findall(r'(?:src|href)="([^"]+)"', text)
    return [link for link in found if not re.match(r"\w+:", link)]


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize(
    "page", [*PAGES.values(), ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"], ids=lambda p: p.stem
)
def test_every_link_resolves(page):
    assert [link for link in links(page) if not resolves(page, link)] == []


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")} <= set(links(PAGES["README"]))


if __name__ == "__main__":
    serve()
