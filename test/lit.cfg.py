import os
import sys
import tempfile

import lit.formats

config = globals()["config"]
config.name = "clathe"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = os.path.join(tempfile.gettempdir(), f"clathe-lit-{os.getpid()}")
config.environment["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
config.environment["CLATHE_CACHE_DIR"] = os.path.join(config.test_exec_root, "cache")
config.environment["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
config.substitutions.append(("%python", sys.executable))
