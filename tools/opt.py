from xdsl.xdsl_opt_main import xDSLOptMain


def main() -> None:
    xDSLOptMain().run()
