"""With `--backend=NAME` and no paths, only the conformance suite runs: the rest is the same for all."""

pytest_plugins = ["kernelconformance.runner"]


def pytest_ignore_collect(collection_path, config):
    conformance_only = config.getoption("backend") and config.args_source == config.ArgsSource.TESTPATHS
    return (conformance_only and collection_path.is_relative_to(config.rootpath / "tests")) or None
