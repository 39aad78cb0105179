import gzip
import io
import pickle
import tarfile
import zipfile

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

import paddlejax as paddle
from paddlejax import text
from paddlejax.vision import datasets, ops, transforms


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("paddlejax.utils.download.DATA_HOME", str(tmp_path))


def packed(files):
    with tarfile.open("data.tgz", "w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return "data.tgz"


def picture(kind, mode="RGB"):
    Image.new(mode, (3, 2), "white").save(file := io.BytesIO(), kind)
    return file.getvalue()


def lists(sample):
    return [np.asarray(each).tolist() for each in sample]


def test_mnist_through_workers(tmp_path):
    (tmp_path / "x").write_bytes(gzip.compress(np.array([2051, 2, 28, 28], ">u4").tobytes() + b"\xff" * 1568))
    (tmp_path / "y").write_bytes(gzip.compress(np.array([2049, 2], ">u4").tobytes() + b"\3\7"))
    steps = transforms.Compose([transforms.ToTensor(), transforms.Resize(4), transforms.Normalize([0.5], [0.25])])
    [(images, labels)] = paddle.io.DataLoader(datasets.MNIST("x", "y", transform=steps), batch_size=2, num_workers=1)
    assert (images.tolist(), labels.tolist()) == (np.full((2, 1, 4, 4), 2).tolist(), [[3], [7]])
    with pytest.raises(ValueError, match="IDX"):
        datasets.FashionMNIST("y", "x")
    with pytest.raises(AssertionError, match="download is False"):
        datasets.MNIST(download=False)


def test_cifar_runs_no_code():
    batch = {b"data": np.repeat(np.uint8([[1, 2, 3]]), 1024, 1), b"fine_labels": [42]}
    archive = packed({"c/train": pickle.dumps(batch), "c/test": pickle.dumps(print)})
    image, label = datasets.Cifar100(archive)[0]
    assert (image.getpixel((0, 0)), label) == ((1, 2, 3), 42)
    with pytest.raises(ValueError, match="never runs code"):
        datasets.Cifar100(archive, "test")


def test_flowers_and_voc():
    savemat("m.mat", {"labels": [5, 6], "tstid": [2]})
    image, label = datasets.Flowers(packed({"jpg/image_00002.jpg": picture("JPEG")}), "m.mat", "m.mat")[0]
    assert (image.size, label.tolist()) == ((3, 2), [6])
    files = {"ImageSets/Segmentation/val.txt": b"a\r\n", "JPEGImages/a.jpg": picture("JPEG")}
    files["SegmentationClass/a.png"] = picture("PNG", "L")
    archive = packed({f"VOCdevkit/VOC2012/{name}": content for name, content in files.items()})
    assert [each.shape for each in datasets.VOC2012(archive, "valid", backend="cv2")[0]] == [(2, 3, 3), (2, 3)]


def test_folders_and_jpeg_files(tmp_path):
    for name in ("dog/1.JPG", "cat/2.jpg", "cat/notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(picture("JPEG"))
    assert [(image.size, label) for image, label in datasets.DatasetFolder(".")] == [((3, 2), 0), ((3, 2), 1)]
    assert datasets.ImageFolder(".", is_valid_file=lambda path: "dog" in path).samples == ["./dog/1.JPG"]
    assert ops.decode_jpeg(ops.read_file("cat/2.jpg"), "gray").tolist() == [[[255] * 3] * 2]


def test_housing():
    np.savetxt("h", np.arange(70).reshape(5, 14))
    assert [lists(row) for row in text.UCIHousing("h", "test")] == [[[0.5] * 13, [69]]]


def test_imdb_and_imikolov():
    reviews = text.Imdb(
        packed({"aclImdb/train/neg/1.txt": b"Bad, bad film", "aclImdb/train/pos/1.txt": b"film!"}), cutoff=1
    )
    assert [lists(row) for row in reviews] == [[[1], [0]], [[0, 0, 1], [1]]]
    archive = packed({f"./simple-examples/data/ptb.{part}.txt": b"a a a b\nb b b a a\n" for part in ("train", "valid")})
    assert lists(text.Imikolov(archive, window_size=3, min_word_freq=0)[0]) == [3, 0, 0]
    assert [lists(row) for row in text.Imikolov(archive, "SEQ", 5, min_word_freq=0)] == [
        [[3, 0, 0, 0, 1], [0, 0, 0, 1, 2]]
    ]


def test_movielens():
    with zipfile.ZipFile("m.zip", "w") as archive:
        for name, line in {
            "movies": "7::Toy Story (1995)::B|A",
            "users": "1::F::25::9::0",
            "ratings": "1::7::4::0",
        }.items():
            archive.writestr(f"ml-1m/{name}.dat", line)
    assert lists(text.Movielens("m.zip")[0]) == [[1], [1], [2], [9], [7], [1, 0], [1, 0], [3.0]]


def test_conll(tmp_path):
    parts = {"words": b"big\ncats\nrun\n\n", "props": b"- (A0*\n- *)\nrun (V*)\n\n"}
    archive = packed({f"conll05st-release/test.wsj/{p}/test.wsj.{p}.gz": gzip.compress(c) for p, c in parts.items()})
    (tmp_path / "d").write_text("B-V\nB-A0\nbig\nrun\neos\n")
    context = [[number] * 3 for number in (2, 0, 3, 4, 4, 3)]
    assert lists(text.Conll05st(archive, *"dddd")[0]) == [[2, 0, 3], *context, [1, 1, 1], [0, 1, 2]]


def test_wmt():
    words, pair = b"<s>\n<e>\n<unk>\na\nx\n", b"a b\tx y y\n"
    archive = packed({"src.dict": words, "trg.dict": words, "train/train": pair, "wmt16/train": pair})
    assert lists(text.WMT14(archive, dict_size=5)[0]) == [[0, 3, 2, 1], [0, 4, 2, 2], [4, 2, 2, 1]]
    assert lists(text.WMT16(archive, "train", 4, 5, "de")[0]) == [[0, 2, 3, 3, 1], [0, 3, 4], [3, 4, 1]]
