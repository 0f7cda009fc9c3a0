"""The entry point that pytest loads in every run. It does nothing unless the run names the suite.

Other projects have a `--backend` option and a `backend` fixture of their own, which ours must not meet.
"""

import pytest


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    targets = [*early_config.known_args_namespace.file_or_dir, *early_config.getini("testpaths")]
    if any(__package__ in target.replace("\\", "/").replace(".", "/").split("/") for target in targets):
        early_config.pluginmanager.import_plugin(f"{__package__}.runner")
