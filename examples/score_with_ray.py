"""Scores a data set with Ray Data. The model is compiled once, and pickled to each worker."""

import os
import sys

import clathe
import numpy as np
import ray

WORKERS, BATCH = 2, 64


class Scorer:
    def __init__(self, model: clathe.Model) -> None:
        self.model = model

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        scores = self.model(batch["data"])
        return {**batch, "scores": scores, "worker": np.full(len(scores), os.getpid())}


rng = np.random.default_rng(0)
weights = rng.standard_normal((32, 10), np.float32)
builder = clathe.Builder()
x = builder.input("x", (builder.symbol("batch", range(1, BATCH + 1)), 32))
module = builder.finish({"scores": builder.relu(x @ weights)})
model = clathe.compile(module, device=sys.argv[1] if sys.argv[1:] else "cpu", threads=1)

# On a cluster, leave the arguments out, and give map_batches num_gpus=1 for a model on a GPU.
ray.init(address="local", num_cpus=WORKERS + 1, include_dashboard=False)
rows = ray.data.from_numpy(np.array_split(rng.standard_normal((4000, 32), np.float32), 16))
scored = rows.map_batches(
    Scorer,
    fn_constructor_args=(model,),
    batch_size=BATCH,
    compute=ray.data.ActorPoolStrategy(size=WORKERS, max_tasks_in_flight_per_actor=1),
).take_all()

error = max(abs(row["scores"] - np.maximum(row["data"] @ weights, 0)).max() for row in scored)
print(f"{len(scored)} rows on {len({row['worker'] for row in scored})} workers, error {error:.1e}")
