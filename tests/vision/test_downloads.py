import functools
import hashlib
import http.server
import io
import tarfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import paddlejax as paddle
from paddlejax.utils import download
from paddlejax.vision.models import _pretrained


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder, and the local address at which it is served."""
    monkeypatch.setenv("no_proxy", "*")
    (folder := tmp_path / "site").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield folder, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def md5(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


def test_a_download_is_checked_and_kept(site, tmp_path):
    (folder, url), cache = site, tmp_path / "cache"
    (folder / "a.bin").write_bytes(b"abc")
    with pytest.raises(RuntimeError, match="MD5"):
        download.get_path_from_url(f"{url}/a.bin", cache, "0" * 32)
    assert not list(cache.iterdir())
    (cache / "a.bin").write_bytes(b"damaged")
    path = download.get_path_from_url(f"{url}/a.bin", cache, checksum := md5(folder / "a.bin"))
    (folder / "a.bin").unlink()
    assert download.get_path_from_url(f"{url}/a.bin", cache, checksum) == path
    with pytest.raises(RuntimeError, match="404"):
        download.get_path_from_url(f"{url}/a.bin", cache, check_exist=False)
    assert Path(path).read_bytes() == b"abc"


@pytest.mark.parametrize("query", ["?v=", "?path=a/b", "?signature=" + "x" * 300], ids=len)
def test_a_query_tells_files_apart(site, tmp_path, query):
    paths = []
    for version in "12":
        (site[0] / "a.bin").write_text(version)
        paths.append(Path(download.get_path_from_url(f"{site[1]}/a.bin{query}{version}", tmp_path)))
    assert [(each.read_text(), each.parent) for each in paths] == [("1", tmp_path), ("2", tmp_path)]
    assert query != "?v=" or paths[0].name == "a.bin?v=1"


@pytest.mark.parametrize("name", ["模型 100%.bin", "%E6%A8%A1型%20100%25.bin"])
def test_an_address_is_escaped_once(site, tmp_path, name):
    (site[0] / "模型 100%.bin").write_text("abc")
    assert Path(download.get_path_from_url(f"{site[1]}/{name}?a= 型", tmp_path)).read_text() == "abc"


def test_those_who_ask_at_once_share_one_download(site, tmp_path, capsys):
    with zipfile.ZipFile(site[0] / "pack.zip", "w") as archive:
        archive.writestr("m/a", bytes(1 << 20))

    def size(_):
        return Path(download.get_path_from_url(f"{site[1]}/pack.zip", tmp_path / "cache"), "a").stat().st_size

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(size, range(4))) == [1 << 20] * 4
    assert capsys.readouterr().err.count("GET /pack.zip") == 1
    assert sorted(each.name for each in (tmp_path / "cache").iterdir()) == ["m", "pack.zip"]


def test_links_and_programs_are_unpacked_without_tarfiles_filters(tmp_path, monkeypatch):
    (folder := tmp_path / "source" / "m").mkdir(parents=True)
    (folder / "run").write_text("abc")
    (folder / "run").chmod(0o4755)
    (folder / "soft").symlink_to("run")
    (folder / "twin").hardlink_to(folder / "run")
    with tarfile.open(tmp_path / "pack.tgz", "w:gz") as tar:
        tar.add(folder.parent, ".")
    monkeypatch.delattr(tarfile.TarFile, "extractall")
    top = Path(download._decompress(tmp_path / "pack.tgz"))
    assert {each.name: each.read_text() for each in top.iterdir()} == dict.fromkeys(["run", "soft", "twin"], "abc")
    assert (top / "run").stat().st_mode & 0o7100 == 0o100


@pytest.mark.parametrize(("names", "top"), [(["m/a", "m/b"], "m"), (["a", "b"], "pack")])
def test_an_archive_gives_its_folder(site, tmp_path, names, top):
    with tarfile.open(site[0] / "pack.tar", "w") as tar:
        for name in names:
            tar.addfile(tarfile.TarInfo(name), io.BytesIO())
    for _ in range(2):
        assert download.get_path_from_url(f"{site[1]}/pack.tar", tmp_path) == str(tmp_path / top)
        assert sorted(each.name for each in (tmp_path / top).iterdir()) == ["a", "b"]


@pytest.mark.parametrize(("name", "link"), [("../out", ""), ("m/link", "../../out"), ("m/link", "../other")])
def test_an_archive_stays_in_its_folder(tmp_path, name, link):
    member = tarfile.TarInfo(name)
    member.type, member.linkname = tarfile.SYMTYPE if link else tarfile.REGTYPE, link
    with tarfile.open(tmp_path / "pack.tar", "w") as tar:
        tar.addfile(member, io.BytesIO())
    with pytest.raises(ValueError, match="outside"):
        download._decompress(tmp_path / "pack.tar")
    assert [each.name for each in tmp_path.iterdir()] == ["pack.tar"]


def test_hub(site, tmp_path, monkeypatch):
    folder, url = site
    (folder / "me").mkdir()
    with zipfile.ZipFile(folder / "me/repo-main.zip", "w") as archive:
        archive.writestr("repo-main/hubconf.py", "def twice(n):\n 'Doubles.'\n return 2 * n")
    monkeypatch.setattr(paddle.hub, "HUB_DIR", tmp_path / "hub")
    monkeypatch.setattr(paddle.hub, "_SITES", {"github": (url + "/{}-{}.zip", "main")})
    assert paddle.hub.list("me/repo") == ["twice"]
    assert paddle.hub.help(tmp_path / "hub/me_repo_main", "twice", "local") == "Doubles."
    assert paddle.hub.load("me/repo", "twice", force_reload=True, n=4) == 8
    paddle.save({"w": paddle.ones([2])}, str(folder / "w.pdparams"))
    assert paddle.hub.load_state_dict_from_url(f"{url}/w.pdparams", tmp_path)["w"].tolist() == [1, 1]


def test_pretrained_weights(site, tmp_path, monkeypatch):
    saved = paddle.vision.squeezenet1_1(num_classes=2)
    paddle.save(saved.state_dict(), str(site[0] / "squeezenet1_1"))
    monkeypatch.setattr(download, "WEIGHTS_HOME", tmp_path)
    monkeypatch.setattr(_pretrained, "_url", lambda name: f"{site[1]}/{name}")
    monkeypatch.setattr(_pretrained, "_MD5", {"squeezenet1_1": md5(site[0] / "squeezenet1_1")})
    assert paddle.vision.squeezenet1_1(True, num_classes=2)._conv.weight.tolist() == saved._conv.weight.tolist()
    with pytest.raises(AssertionError, match="no weights"):
        paddle.vision.mobilenet_v1(True, scale=0.25)
