"""With a critic that rewards invention, does the dual term keep P true to its input?

    python benchmarks/critic.py DATA --weights=x4-real --output=runs/critic

P goes on from the weights, with damaged input. Half of each batch is unpaired: there only the critic
and the dual term say anything. Truth is the PSNR of P's result, shrunk again, against the undamaged LR
picture, on held-out photos. The trained weights are kept, for benchmarks/everyday.py.
"""

import functools
import pathlib

import common
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn

from drn_jax.data import cache, sources
from drn_jax.data.batches import Batches
from drn_jax.evaluation import sets, table
from drn_jax.imaging import damage, resize, scores
from drn_jax.inference.predictor import Predictor
from drn_jax.models.layers import Conv
from drn_jax.models.model import Model
from drn_jax.training import losses
from drn_jax.weights import file, lookup

BATCH, CROP = 8, 96
PAIRED = np.arange(BATCH) >= BATCH // 2
OPTIMIZER = optax.adam(3e-4, b1=0.5, b2=0.99)


class Critic(nn.Module):
    """A score for each patch: high for a real photo."""

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        x = images / 32 - 4
        for features in (16, 32, 64):
            x = nn.avg_pool(nn.leaky_relu(Conv(features)(x), 0.2), (2, 2), (2, 2))
        return Conv(1)(nn.leaky_relu(Conv(64)(x), 0.2))


@functools.partial(jax.jit, static_argnums=0)
def _step(model: Model, params: dict, state: optax.OptState, pyramid: tuple, weights: dict) -> tuple:
    """P descends Eq. 2 and the critic's term. D and the critic descend their own losses alone."""
    targets, judge = [level.astype(jnp.float32) for level in pyramid], Critic().apply

    def loss(params: dict) -> jax.Array:
        sr = model.enlarge(params["primal"], targets[0])
        loop = losses.Loop(targets, sr, PAIRED, functools.partial(model.shrink, params["duals"]))
        eq_2 = losses.weighted(loop, {"primal": 1, "dual": weights["dual"]})["loss"]
        fooling = nn.softplus(-judge(jax.lax.stop_gradient(params["critic"]), sr[-1])).mean()
        fake, real = (
            judge(params["critic"], jax.lax.stop_gradient(sr[-1])),
            judge(params["critic"], targets[-1][PAIRED]),
        )
        return eq_2 + weights["critic"] * fooling + nn.softplus(fake).mean() + nn.softplus(-real).mean()

    updates, state = OPTIMIZER.update(jax.grad(loss)(params), state)
    return optax.apply_updates(params, updates), state


def _trained(
    start: file.Weights, batches: Batches, steps: int, weights: dict, path: pathlib.Path
) -> file.Weights:
    if not path.exists():
        params = start.params | {"critic": Critic().init(jax.random.key(0), jnp.zeros((1, 16, 16, 3)))}
        state, mean = OPTIMIZER.init(params), start.params
        for i in range(steps):
            params, state = _step(start.model, params, state, batches(i).pyramid, weights)
            if i % 10 == 0:  # The result is a moving average, since adversarial training never settles.
                mean = jax.tree.map(
                    lambda a, b: 0.9 * a + 0.1 * np.asarray(b), mean, {k: params[k] for k in mean}
                )
        file.save(path, file.Weights(start.model, mean))
    return file.load(path)


def _row(weights: file.Weights, pictures: list[sets.Example]) -> list[str]:
    upscale, scale, cells = Predictor(weights).upscale, weights.model.scale, []
    for i, one in enumerate(pictures):
        for lr in (one.lr, damage.wild(one.hr, scale, np.random.default_rng(i))):
            sr = upscale(lr)
            cells += [scores.psnr(sr, one.hr, scale), scores.psnr(resize.shrink(sr, scale), one.lr, 1)]
    return [f"{mean:.2f}" for mean in np.reshape(cells, (-1, 4)).mean(axis=0)]


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--weights", default="x4-real")
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--critic_weight", type=float, default=20)
    flags = parser.parse_args()
    start, parts = lookup.load(flags.weights), common.split(flags.data / "photos", flags.output)
    pyramids = cache.pyramids(sources.folder(parts.paired), start.model.scale)
    batches = Batches(pyramids, 0, BATCH, CROP, damage.wild, candidates=3)
    pictures = common.examples(parts.tuning, start.model.scale)
    lines = [["", "clean: PSNR", "truth", "damaged: PSNR", "truth"], ["no critic", *_row(start, pictures)]]
    for dual in (0.0, 0.1, 1.0):
        weights, path = (
            {"dual": dual, "critic": flags.critic_weight},
            flags.output / f"dual-{dual}.safetensors",
        )
        lines.append([f"λ = {dual:g}", *_row(_trained(start, batches, flags.steps, weights, path), pictures)])
    print(table.markdown(lines))


if __name__ == "__main__":
    main()
