"""The collators that release a9b3428 pickled give the results that they gave then."""

import json
import pickle

import pytest
import torch
from locations import TESTS
from released_collators import results_of

FOLDER = TESTS / "released/a9b3428-collators"
EXPECTED = json.loads((FOLDER / "results.json").read_bytes())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_pickled_collator(name):
    collator = torch.load(FOLDER / "collators.pt", weights_only=False)[name]
    assert results_of(name, collator) == results_of(name, pickle.loads(pickle.dumps(collator))) == EXPECTED[name]
