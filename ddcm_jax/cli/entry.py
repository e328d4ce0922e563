"""Where the `ddcm` command starts. It prints the help before the slow imports."""

import gc
import sys
from pathlib import Path

import yaml

PACKAGE = Path(__file__).parents[1]
# A wheel has the folder inside the package, and a checkout has it at the top.
CONF = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parent / "conf"


def main() -> None:
    if {"-h", "--help"} & set(sys.argv[1:]):
        print(yaml.safe_load((CONF / "hydra/help/ddcm.yaml").read_bytes())["template"])
        return
    gc.disable()  # until the imports are done, since they leave nothing to collect
    from ddcm_jax.cli.main import run_command

    run_command()
