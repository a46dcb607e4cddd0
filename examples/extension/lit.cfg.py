import os

import lit.formats

config = globals()["config"]
config.name = "running-max"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.environment = dict(os.environ)
