"""The speed benchmark's rival must compute the same network."""

import numpy as np
import pytest
from helpers import FIXTURES, difference

torch = pytest.importorskip("torch")


@pytest.mark.parametrize(("name", "sizes"), [("x4_b2_f4", (4, 2, 4)), ("x8_b1_f5", (8, 1, 5))])
def test_against_the_reference(name, sizes):
    from benchmarks import torch_drn

    folder, model = FIXTURES / "vectors" / name, torch_drn.ClosedLoop(*sizes)
    model.primal.load_state_dict(torch.load(folder / "primal.pt", weights_only=False))
    for dual, state in zip(model.duals, torch.load(folder / "dual.pt", weights_only=False), strict=True):
        dual.load_state_dict(state)
    expected, last = np.load(folder / "expected.npz"), len(model.duals)
    targets = [torch.tensor(expected[f"pyramid/{i}"]).permute(0, 3, 1, 2).float() for i in range(last + 1)]
    sr = model.primal(targets[0])[-1].detach().permute(0, 2, 3, 1).numpy()
    assert difference(sr, expected[f"primal_output/{last}"]) < 0.01
    (loss := model(targets)).backward()
    assert loss.item() == pytest.approx(expected["losses"][0, 2], rel=1e-5)
    assert model.primal.head.weight.grad.norm().item() == pytest.approx(
        expected["grad_norm/primal/head.weight"], rel=1e-4
    )
