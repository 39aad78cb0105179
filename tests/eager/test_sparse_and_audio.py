"""What Paddle's CPU build cannot give answers for."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import paddlejax as paddle
from paddlejax import sparse
from paddlejax.utils import download


@given(st.lists(st.integers(1, 3), min_size=3, max_size=4), st.booleans(), st.integers(0, 99))
def test_sparse_products_and_their_gradients_are_the_dense_ones(sizes, is_csr, seed):
    (*batch, rows, inner, columns), random = sizes, np.random.default_rng(seed)
    kept = random.integers(2, size=(*batch, rows, inner))
    a, b = (
        paddle.to_tensor(each, stop_gradient=False)
        for each in (random.random(kept.shape) * kept, random.random((*batch, inner, columns)))
    )
    x = a.to_sparse_csr() if is_csr else a.to_sparse_coo(a.ndim)
    (x @ b).square().sum().backward()
    expected = paddle.grad((a @ b).square().sum(), [a, b])
    assert_allclose(a.grad.numpy(), expected[0].numpy() * kept)
    assert_allclose(b.grad.numpy(), expected[1].numpy())
    assert_allclose(sparse.masked_matmul(a @ b, b.mT, x).to_dense().numpy(), (a @ b @ b.mT).numpy() * kept)


def test_sparse_attention_is_masked_attention():
    q, k, v = (paddle.rand([1, 2, 3, 4]) for _ in range(3))
    result = sparse.nn.functional.attention(q, k, v, paddle.ones([2, 3, 3]).tril().to_sparse_csr())
    swapped = [each.transpose([0, 2, 1, 3]) for each in (q, k, v, result)]
    expected = paddle.nn.functional.scaled_dot_product_attention(*swapped[:3], is_causal=True)
    assert_allclose(swapped[3].numpy(), expected.numpy(), rtol=1e-5)
    with pytest.raises(TypeError, match="dense tensors"):
        paddle.exp(q.to_sparse_coo(4))


def test_a_clip_is_saved_and_found_in_its_data_set(tmp_path, monkeypatch):
    monkeypatch.setattr(download, "DATA_HOME", str(tmp_path))
    (folder := tmp_path / "TESS_Toronto_emotional_speech_set").mkdir()
    for name in "OAF_a_sad", "OAF_b_fear":
        paddle.audio.save(
            folder / f"{name}.wav", paddle.to_tensor([[0.5, -1, 1], [0, 0.25, 0]])[: 1 + ("b" in name)], 8000
        )
    assert paddle.audio.info(folder / "OAF_b_fear.wav") == (8000, 3, 2, 16, "PCM_S")
    assert paddle.audio.load(folder / "OAF_b_fear.wav", 1, 1, False)[0].tolist() == [[-32768], [8192]]
    ((clip, label),) = paddle.audio.datasets.TESS("dev", 2)
    assert (clip.tolist(), label) == ([0.5, -1, 32767 / 32768], 6)
    (folder / "bad.wav").write_bytes(b"ID3")
    with pytest.raises(NotImplementedError, match=r"bad\.wav"):
        paddle.audio.load(folder / "bad.wav")
