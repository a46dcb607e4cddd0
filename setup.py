"""Builds in a temporary folder. One kept in the checkout would put stale modules into wheels."""

import tempfile

from setuptools import setup

with tempfile.TemporaryDirectory() as folder:
    setup(options={"build": {"build_base": folder}})
