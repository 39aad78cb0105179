"""Text and table data sets, read from the given files or from Paddle's cache folder, which is filled by downloading."""

from __future__ import annotations

import gzip
import itertools
import re
import string
import zipfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.dtypes import get_default_dtype
from paddlejax.io._datasets import Dataset
from paddlejax.io._sources import choice, members
from paddlejax.utils.download import _dataset_file

__all__ = ["WMT14", "WMT16", "Conll05st", "Imdb", "Imikolov", "Movielens", "UCIHousing"]

_DATA, _MODELS = "https://dataset.bj.bcebos.com/", "http://paddlemodels.bj.bcebos.com/"
_SOURCES = {  # The address, checksum and cache folder.
    "housing": (f"{_MODELS}uci_housing/housing.data", "d4accdce7a25600298819f8e28e8d593", "uci_housing"),
    "imdb": (f"{_DATA}imdb%2FaclImdb_v1.tar.gz", "7c2ac02c03563afcf9b574c7e56c153a", "imdb"),
    "imikolov": (f"{_DATA}imikolov%2Fsimple-examples.tgz", "30177ea32e27c525793142b6bf2c8e2d", "imikolov"),
    "movielens": (f"{_DATA}movielens%2Fml-1m.zip", "c4d9eecfca2ab87c1945afe126590906", "sentiment"),
    "wmt14": (f"{_MODELS}wmt/wmt14.tgz", "0791583d57d5beb693b9414c5b36798c", "wmt14"),
    "wmt16": (f"{_MODELS}wmt/wmt16.tar.gz", "0c38be43600334966403524a40dcd81e", "wmt16"),
    "conll": (f"{_MODELS}conll05st/conll05st-tests.tar.gz", "387719152ae52d60422c016e92a742fc", "conll05st"),
    "words": (f"{_MODELS}conll05st%2FwordDict.txt", "ea7fb7d4c75cc6254716f0177a506baa", "conll05st"),
    "verbs": (f"{_MODELS}conll05st%2FverbDict.txt", "0d2977293bbb6cbefab5b0f97db1e77c", "conll05st"),
    "targets": (f"{_MODELS}conll05st%2FtargetDict.txt", "d8c7f03ceb5fc2e5a0fa7503a4353751", "conll05st"),
    "embedding": (f"{_MODELS}conll05st%2Femb", "bf436eb0faa1f6f9103017f8be57cdb7", "conll05st"),
}
_MODES = ("train", "test")


def _source(name: str, given: str | None, download: bool) -> str:
    return _dataset_file(given, *_SOURCES[name], download)


def _lines(content: bytes) -> list[str]:
    return [line.decode("utf-8-sig").strip() for line in content.splitlines()]


def _member(archive: str, pattern: str) -> bytes:
    return next(iter(members(archive, pattern).values()))


def _numbered(words: Iterable[Any]) -> dict[Any, int]:
    return {word: number for number, word in enumerate(words)}


def _vocabulary(counts: Counter[Any], cutoff: int) -> dict[Any, int]:
    """The words that come more than `cutoff` times, commonest first, and then "<unk>"."""
    common = [word for word, count in counts.items() if count > cutoff]
    return _numbered([*sorted(common, key=lambda word: (-counts[word], isinstance(word, str), word)), "<unk>"])


class _Rows(Dataset[Any]):
    data: Any

    def __getitem__(self, idx: int) -> tuple[Any, ...]:
        return tuple(map(np.array, self.data[idx]))

    def __len__(self) -> int:
        return len(self.data)


class UCIHousing(_Rows):
    """13 normalised features of a Boston district, and its house price. The first 80% are for training."""

    def __init__(self, data_file: str | None = None, mode: str = "train", download: bool = True) -> None:
        self.mode, self.data_file = choice("mode", mode, _MODES), _source("housing", data_file, download)
        try:
            table = np.array(Path(self.data_file).read_text("utf-8-sig").split(), float).reshape(-1, 14)
        except ValueError as error:
            raise InvalidArgument(f"{self.data_file} must hold rows of 14 numbers, with spaces: {error}") from None
        table[:, :-1] = (table[:, :-1] - table[:, :-1].mean(0)) / np.ptp(table[:, :-1], axis=0)
        self.data, self.dtype = np.split(table, [int(len(table) * 0.8)])[self.mode == "test"], get_default_dtype()

    def __getitem__(self, idx: int) -> tuple[Any, ...]:
        return tuple(np.split(self.data[idx].astype(self.dtype), [-1]))


class Imdb(Dataset[Any]):
    """A film review's word numbers, and [0] if it is positive or [1] if not. `word_idx` is keyed by bytes."""

    def __init__(
        self, data_file: str | None = None, mode: str = "train", cutoff: int = 150, download: bool = True
    ) -> None:
        self.mode, self.data_file = choice("mode", mode, _MODES), _source("imdb", data_file, download)
        files = members(self.data_file, r"aclImdb/(train|test)/(pos|neg)/.*\.txt")
        reviews = {name: text.translate(None, string.punctuation.encode()).lower() for name, text in files.items()}
        self.word_idx = _vocabulary(Counter(word for text in reviews.values() for word in text.split()), cutoff)
        self.docs, self.labels, unknown = [], [], self.word_idx["<unk>"]
        for (label, folder), (name, text) in itertools.product(enumerate(("pos", "neg")), reviews.items()):
            if name.startswith(f"aclImdb/{self.mode}/{folder}/"):
                self.docs.append([self.word_idx.get(word, unknown) for word in text.split()])
                self.labels.append(label)

    def __getitem__(self, idx: int) -> tuple[Any, Any]:
        return np.array(self.docs[idx]), np.array([self.labels[idx]])

    def __len__(self) -> int:
        return len(self.docs)


class Imikolov(_Rows):
    """The Penn Treebank: each run of `window_size` words (NGRAM), or each sentence and its next words (SEQ)."""

    def __init__(
        self,
        data_file: str | None = None,
        data_type: str = "NGRAM",
        window_size: int = -1,
        mode: str = "train",
        min_word_freq: int = 50,
        download: bool = True,
    ) -> None:
        self.data_type, self.mode = (
            choice("data_type", data_type, ("ngram", "seq")).upper(),
            choice("mode", mode, _MODES),
        )
        if self.data_type == "NGRAM" and window_size < 0:
            raise AssertionError("NGRAM needs a window_size")
        self.data_file, self.window_size, self.data = _source("imikolov", data_file, download), window_size, []
        parts = {
            name.split(".")[-2]: [["<s>", *line.split(), "<e>"] for line in text.splitlines()]
            for name, text in members(self.data_file, r"simple-examples/data/ptb\.(train|valid|test)\.txt").items()
        }
        self.word_idx = _vocabulary(Counter(itertools.chain(*parts["train"], *parts["valid"])), min_word_freq)
        for sentence in parts[self.mode]:
            ids = [self.word_idx.get(word, self.word_idx["<unk>"]) for word in sentence]
            if self.data_type == "NGRAM":
                self.data += zip(*(ids[start:] for start in range(window_size)))
            elif not 0 < window_size < len(ids) - 1:
                self.data.append((ids[:-1], ids[1:]))


class Movielens(_Rows):
    """A user's number, sex, age group and job; a film's number, genres and title words; a rating from -3 to 5."""

    def __init__(
        self,
        data_file: str | None = None,
        mode: str = "train",
        test_ratio: float = 0.1,
        rand_seed: int = 0,
        download: bool = True,
    ) -> None:
        self.mode, self.data_file = choice("mode", mode, _MODES), _source("movielens", data_file, download)
        with zipfile.ZipFile(self.data_file) as archive:
            movies, people, ratings = (
                [line.decode("latin1").split("::") for line in archive.read(f"ml-1m/{name}.dat").splitlines() if line]
                for name in ("movies", "users", "ratings")
            )
        titles = {film: re.sub(r"\(\d+\)$", "", title).lower().split() for film, title, _ in movies}
        self.movie_title_dict = words = _numbered(sorted(set().union(*titles.values())))
        self.categories_dict = genres = _numbered(sorted({kind for *_, kinds in movies for kind in kinds.split("|")}))
        films = {
            film: [[int(film)], [genres[kind] for kind in kinds.split("|")], [words[word] for word in titles[film]]]
            for film, _, kinds in movies
        }
        ages = _numbered((1, 18, 25, 35, 45, 50, 56))
        users = {
            user: [[int(user)], [int(sex != "M")], [ages[int(age)]], [int(job)]] for user, sex, age, job, _ in people
        }
        tested = np.random.RandomState(rand_seed).random(len(ratings)) < test_ratio
        chosen = itertools.compress(ratings, tested == (self.mode == "test"))
        self.data = [[*users[user], *films[film], [float(stars) * 2 - 5]] for user, film, stars, _ in chosen]


def _roles(marks: Iterable[str]) -> list[str]:
    """Brackets such as `(A0*`, `*`, `*)` as B-, I- and O tags."""
    tags, role = [], None
    for mark in marks:
        role = mark[1:].partition("*")[0] if (opens := mark.startswith("(")) else role
        tags.append(f"{'B' if opens else 'I'}-{role}" if role else "O")
        role = None if mark.endswith(")") else role
    return tags


class Conll05st(_Rows):
    """Semantic roles: the words, each of the five around the predicate, the predicate, a mask of those, and tags."""

    def __init__(
        self,
        data_file: str | None = None,
        word_dict_file: str | None = None,
        verb_dict_file: str | None = None,
        target_dict_file: str | None = None,
        emb_file: str | None = None,
        download: bool = True,
    ) -> None:
        self.data_file, self.emb_file = _source("conll", data_file, download), _source("embedding", emb_file, download)
        self.word_dict, self.predicate_dict, targets = (
            _numbered(_lines(Path(_source(name, given, download)).read_bytes()))
            for name, given in (("words", word_dict_file), ("verbs", verb_dict_file), ("targets", target_dict_file))
        )
        roles = sorted({tag[2:] for tag in targets if tag.startswith(("B-", "I-"))})
        self.label_dict, self.data = _numbered([*(f"{place}-{role}" for role in roles for place in "BI"), "O"]), []
        tokens, columns = (
            _lines(gzip.decompress(_member(self.data_file, f"conll05st-release/test.wsj/{part}/test.wsj.{part}.gz")))
            for part in ("words", "props")
        )
        for filled, rows in itertools.groupby(zip(tokens, columns), lambda row: bool(row[1])):
            if filled:
                words, verbs, *frames = zip(*([word, *marks.split()] for word, marks in rows))
                predicates = [verb for verb in verbs if verb != "-"]
                self.data += [self._sample(words, verb, _roles(marks)) for verb, marks in zip(predicates, frames)]

    def _sample(self, words: Any, verb: str, tags: list[str]) -> list[Any]:
        ids = [self.word_dict.get(word, 0) for word in ("bos", "bos", *words, "eos", "eos")]
        at, count = tags.index("B-V"), len(tags)
        context = [[each] * count for each in (*ids[at : at + 5], self.predicate_dict.get(verb))]
        return [ids[2:-2], *context, [int(abs(n - at) <= 2) for n in range(count)], [*map(self.label_dict.get, tags)]]

    def get_dict(self) -> tuple[dict[str, int], ...]:
        """The numbers of the words, the predicates and the tags."""
        return self.word_dict, self.predicate_dict, self.label_dict

    def get_embedding(self) -> str:
        """The path of the trained word vectors."""
        return self.emb_file


def _sentence_pairs(archive: str, pattern: str) -> list[Any]:
    rows = (line.split("\t") for text in members(archive, pattern).values() for line in _lines(text))
    return [(row[0].split(), row[1].split()) for row in rows if len(row) == 2]


def _translation(source: list[str], target: list[str], *dicts: dict[str, int]) -> tuple[Any, ...]:
    given, wanted = ([ids.get(w, 2) for w in ("<s>", *words, "<e>")] for words, ids in zip((source, target), dicts))
    return given, wanted[:-1], wanted[1:]


def _lookup(words: dict[str, int], reverse: bool) -> dict[Any, Any]:
    return {number: word for word, number in words.items()} if reverse else words


class WMT14(_Rows):
    """English to French: the source's word numbers, the target's, and the target's next words."""

    def __init__(
        self, data_file: str | None = None, mode: str = "train", dict_size: int = -1, download: bool = True
    ) -> None:
        if dict_size <= 0:
            raise AssertionError(f"dict_size must be positive, got {dict_size}")
        self.mode, self.data_file = choice("mode", mode, (*_MODES, "gen")), _source("wmt14", data_file, download)
        self.src_dict, self.trg_dict = (
            _numbered(_lines(_member(self.data_file, rf".*{side}\.dict"))[:dict_size]) for side in ("src", "trg")
        )
        pairs = _sentence_pairs(self.data_file, f".*{self.mode}/{self.mode}")
        self.data = [
            _translation(s, t, self.src_dict, self.trg_dict) for s, t in pairs if len(s) <= 78 and len(t) <= 80
        ]

    def get_dict(self, reverse: bool = False) -> tuple[dict[Any, Any], dict[Any, Any]]:
        """The source's and the target's numbers by word or, with `reverse`, words by number."""
        return _lookup(self.src_dict, reverse), _lookup(self.trg_dict, reverse)


class WMT16(_Rows):
    """English and German, from `lang` to the other, in WMT14's form. The vocabularies come from the training part."""

    def __init__(
        self,
        data_file: str | None = None,
        mode: str = "train",
        src_dict_size: int = -1,
        trg_dict_size: int = -1,
        lang: str = "en",
        download: bool = True,
    ) -> None:
        if min(src_dict_size, trg_dict_size) <= 0:
            raise AssertionError(f"the dict sizes must be positive, got {src_dict_size} and {trg_dict_size}")
        self.mode, self.lang = choice("mode", mode, (*_MODES, "val")), choice("lang", lang, ("en", "de"))
        self.data_file, order = _source("wmt16", data_file, download), 1 if self.lang == "en" else -1
        known, pairs = (
            [p[::order] for p in _sentence_pairs(self.data_file, f"wmt16/{m}")] for m in ("train", self.mode)
        )
        self.src_dict, self.trg_dict = (
            _numbered(["<s>", "<e>", "<unk>", *dict(Counter(itertools.chain(*side)).most_common())][: max(size, 3)])
            for side, size in zip(zip(*known), (src_dict_size, trg_dict_size))
        )
        self.data = [_translation(source, target, self.src_dict, self.trg_dict) for source, target in pairs]

    def get_dict(self, lang: str, reverse: bool = False) -> dict[Any, Any]:
        """That language's numbers by word or, with `reverse`, words by number."""
        return _lookup(self.src_dict if lang == self.lang else self.trg_dict, reverse)
