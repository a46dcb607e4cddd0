"""Builds a network from Python: it blurs each frame, and compares it with the one before."""

import sys

import clathe
import numpy as np

builder = clathe.Builder()
frame = builder.input("frame", (1, 3, 32, 32), layout="nhwc")
blurred = builder.conv(frame, np.full((1, 3, 3, 3), 1 / 27, np.float32), pads=1)
previous = builder.state("previous", np.zeros((1, 1, 32, 32), np.float32))
builder.assign(previous, blurred)
module = builder.finish({"motion": builder.reduce(abs(blurred - previous), "sum", keep=False)})

with clathe.compile(module, device=sys.argv[1] if sys.argv[1:] else "auto") as model:
    for left in (4, 4, 5, 20):
        image = np.zeros((1, 32, 32, 3), np.float32)
        image[0, 8:16, left : left + 8] = 1
        print(f"square at {left:2}: motion {model(image):5.1f}")
