"""LoD through tensor arrays, as a fluid-era decoder needs it."""

import numpy as np
import pytest
from op_notation import Legacy, Sequences, f32, i32, i64
from op_programs import Builder, run

import paddlejax
from paddlejax._formats import schema
from paddlejax.errors import InvalidArgument


class Steps(Builder):
    """Writes each step's ids and scores to two arrays, and decodes them."""

    def append(self, steps):
        arrays = {slot: [self.variable(schema.TENSOR_ARRAY)] for slot in ("Ids", "Scores")}
        for number, (lod, *tensors) in enumerate(steps):
            for array, tensor in zip(arrays.values(), tensors):
                inputs = {"X": [self.tensor(Sequences(tensor[:, None], lod))], "I": [self.tensor(i64(number))]}
                self.op("write_to_array", inputs, {"Out": array}, {})
        outputs = {slot: [self.variable()] for slot in ("SentenceIds", "SentenceScores")}
        self.op("beam_search_decode", arrays, outputs, {"beam_size": 2, "end_id": 0})
        return [name for (name,) in outputs.values()]


class Switch(Builder):
    def append(self, mask):
        sides, mask, out = [self.variable(), self.variable()], [self.tensor(mask)], self.variable()
        self.op("select_output", {"X": [self.tensor(f32(3, 4))], "Mask": mask}, {"Out": sides}, {})
        self.op("select_input", {"X": sides, "Mask": mask}, {"Out": [out]}, {})
        return [out]


def result_of(builder):
    return paddlejax.load_program(builder.program.SerializeToString())(*builder.feeds)


def test_sentences_follow_their_prefixes_back_and_end_once(engine):
    steps = [
        ([[0, 1, 2], [0, 2, 4]], i64(5, 0, 7, 8), f32(-1, -2, -1, -2)),
        ([[0, 2, 4], [0, 1, 2, 2, 4]], i64(6, 0, 0, 9), f32(-3, -2, -3, -4)),
        ([[0, 2, 4], [0, 1, 2, 2, 2]], i64(4, 0), f32(-5, -2)),  # The second source has stopped.
    ]
    ids, scores = result_of(Steps(steps))
    assert ids.array.tolist() == [0, 5, 6, 4, 8, 0, 8, 9]
    assert scores.array.tolist() == [-2, -1, -3, -5, -2, -3, -2, -4]
    assert ids.lod == scores.lod == [[0, 2, 4], [0, 1, 4, 6, 8]]


@pytest.mark.parametrize("side", [0, 1])
def test_select_output_fills_the_side_that_the_mask_names(side, engine):
    assert result_of(Switch(i32(side))).tolist() == [3, 4]


ROWS = Sequences(np.ones((3, 2), "float32"), [[0, 1, 3]])


@pytest.mark.parametrize(
    "case, message",
    [
        (Legacy("sequence_pad", X=ROWS, PadValue=f32(0), padded_length=1), "a sequence has 2 steps"),
        (Legacy("sequence_reshape", X=ROWS, new_dim=3), "cannot be cut into rows of 3"),
        (Legacy("sequence_slice", X=ROWS, Offset=i64([1], [0]), Length=i64([1], [1])), "do not fit"),
        (Legacy("lod_reset", X=ROWS, target_lod=[0, 2]), "must rise from 0 to 3"),
    ],
    ids=repr,
)
def test_sequences_that_do_not_fit_are_refused(case, message):
    with pytest.raises(InvalidArgument, match=message):
        run(case)
