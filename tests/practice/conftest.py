import copy
import pickle

import pytest

import stagewise


@pytest.fixture
def copies_of(tmp_path):
    """A model after each way of storing it."""

    def copies(model):
        model.save(tmp_path / "copy.model")
        return [
            stagewise.load(tmp_path / "copy.model"),
            pickle.loads(pickle.dumps(model)),
            copy.copy(model),
        ]

    return copies
