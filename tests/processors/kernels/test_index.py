import pickle
import random

import numpy as np
import pytest

from femtowatch.processors.kernels.index import UNKNOWN, Index


@pytest.mark.parametrize("seed", range(10))
def test_numbered_names_are_looked_up_like_plain_ones_whatever_either_index_does(seed):
    rng = random.Random(seed)
    tables = [Index(f"cell-{n}" for n in rng.sample(range(60), 30)) for _ in range(8)]
    index = Index()
    for _ in range(300):
        table = rng.choice(tables[: 1 + seed])
        changed = rng.choice([table, index])
        match rng.randrange(10):
            case 0:
                changed.keep(np.array([rng.random() < 0.8 for _ in changed.names], np.bool_))
            case 1:
                changed.resize(len(changed.names), [n for n in range(len(changed.names)) if rng.random() < 0.1])
            case 2 | 3 | 4:
                changed.add(f"cell-{rng.randrange(60)}" for _ in range(5))
        names = table.numbered(np.array([n for n in table.in_use() if rng.random() < 0.5], np.int64))
        if rng.random() < 0.2:  # as from a reader in another process
            names = pickle.loads(pickle.dumps(names))
        found = index.look_up(names)
        assert found.tolist() == [index.numbers.get(name, UNKNOWN) for name in names]
        found[:] = 0  # kernels write into it
