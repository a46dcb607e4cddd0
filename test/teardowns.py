"""A process that uses models and ends in an order that its seed decides.

python test/teardowns.py SEED SAVED_MODEL DEVICE
"""

import atexit
import gc
import random
import sys
import threading

seed, path, device = sys.argv[1:]
rng = random.Random(int(seed))
late = []
atexit.register(lambda: [call() for call in late])

import clathe  # noqa: E402
import numpy as np  # noqa: E402
import pyopencl as cl  # noqa: E402
import pyopencl.array as cl_array  # noqa: E402
from clathe.runtime.devices import select  # noqa: E402

kept = {}
if rng.random() < 0.5:
    kept["context"] = cl.Context([select(device).handle])
    kept["queue"] = cl.CommandQueue(kept["context"])
for name in ("model", "other"):
    kept[name] = clathe.load(path, device=device, queue=kept.get("queue"))
X = np.ones(kept["model"].inputs[0].shape, np.float32)


def for_ever(call):
    running = threading.Event()

    def loop():
        while True:
            call()
            running.set()

    threading.Thread(target=loop, daemon=True).start()
    running.wait()


def running(model):
    for _ in range(3):
        for_ever(lambda: model(X))


def enqueued(model):
    kept["input"] = cl_array.to_device(model.queue, X)
    kept["results"] = [model(kept["input"]) for _ in range(10)]


def submitted(model):
    kept["futures"] = [model.submit({"x": X}) for _ in range(20)]


def loading(_):
    for_ever(lambda: clathe.load(path, device=device)(X))


def outliving(model):
    def work():
        threading.main_thread().join()
        model.submit({"x": X}).result()
        clathe.load(path, device=device)(X)

    threading.Thread(target=work).start()


def at_exit(model):
    late.append(lambda: enqueued(model))


def in_a_cycle(model):
    model.itself = model


def closed(_):
    enqueued(kept["other"])
    kept["other"].close()


USES = running, enqueued, submitted, loading, outliving, at_exit, in_a_cycle, closed
for use in dict.fromkeys([USES[int(seed) % len(USES)], *rng.sample(USES, rng.randrange(3))]):
    use(kept["model"])
for name in rng.sample(sorted(kept), rng.choice((0, 2, len(kept), len(kept)))):
    del kept[name]
    if rng.random() < 0.5:
        gc.collect()
print("done")
if rng.random() < 0.5:
    sys.exit()
