"""Swift, for pictures as people bring them: the `-real` weights. It needs the `video` extra to train.

    python benchmarks/photos.py --output=runs/pictures
    drn-jax --config=configs/swift.py:x4
    drn-jax --config=configs/swift.py:x4-cartoons --weights=runs/swift-x4
    drn-jax --config=configs/swift.py:x4-real --weights=runs/swift-x4-cartoons
    drn-jax --config=configs/swift.py:x2 --weights=runs/swift-x4
    drn-jax --config=configs/swift.py:x8 --weights=runs/swift-x4

On one CPU core `x4` takes five to seven hours, the next two stages three together, `x2` under one,
and `x8` two.
"""

from ml_collections import ConfigDict

from drn_jax.config import choose, defaults, use_fast_recipe

# What follows `x4`: the cartoons, seed, steps and rate. Among many cartoons a network learns lines, but
# takes a sharpened photo's halos for ink, so it ends among few.
_STAGES = {
    "x4-cartoons": (("cartoons", "more_cartoons"), 1, 24_000, 4e-4),
    "x4-real": (("cartoons",), 2, 3500, 2e-4),
}


def get_config(variant: str = "x4") -> ConfigDict:
    config = use_fast_recipe(defaults())
    scale = int(choose(variant, *(f"x{n}" for n in range(2, 9)), *_STAGES)[1])
    config.model.network, config.model.scale = "swift", scale
    folders = (f"runs/pictures/{name}" for name in ("photos", "grey", "art", "tints"))
    config.data.train = ",".join([*folders, "drawn:1000:runs/pictures/fonts"])
    config.data.eval = "runs/pictures/held_out,drawn:6:runs/pictures/held_out_fonts"
    config.data.degradation, config.data.candidates = "wild", 3
    config.loss.log_squared_weight = 20.0
    config.steps, config.batch_size, config.crop = 56_000, 16, 32 * scale
    config.optimizer.learning_rate, config.optimizer.warmup_steps = 1e-3, 200
    config.optimizer.weight_decay = 0.15  # With less, or a higher rate, half of some layers' units die.
    config.eval_every, config.checkpoint_every = 2000, 500
    if variant in _STAGES:
        cartoons, config.seed, config.steps, config.optimizer.learning_rate = _STAGES[variant]
        config.data.train += "".join(f",runs/pictures/{name}" for name in cartoons)
        config.data.eval += ",runs/pictures/held_out_cartoons"
    if scale != 4:
        config.model.init, config.steps, config.optimizer.learning_rate = "grow", 6000, 7e-4
    if scale > 4:  # The stage that joins large cells starts untrained, and `ripple` teaches it.
        config.steps, config.loss.ripple_weight = 8000, 2.0
    return config
