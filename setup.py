"""Builds in a temporary folder. One kept in the checkout would put stale modules into wheels."""

import tempfile

from setuptools import setup

with tempfile.TemporaryDirectory() as folder:
    # Naming this script keeps it out of the package, whose folder it shares.
    setup(script_name="setup.py", options={"build": {"build_base": folder}})
