"""Let the command line hold what people type, and explain what it cannot."""

import re
from dataclasses import asdict
from pathlib import Path
from urllib.parse import quote

from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import MissingConfigException, OverrideParseException
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, ValidationError

from ddcm_jax.cli.config import TLS_FILES, Config
from ddcm_jax.core.errors import InputError, suggestion
from ddcm_jax.io.runs import dotted
from ddcm_jax.training.presets import LEARNERS

SWEEPABLE_TEXT = (
    "region",
    "fleet",
    "parameters",
    "checkpoint",
    "diaries",
    "scenario",
    "covariance",
    "targets",
    "source",
    "mapping",
    "forecast",
    "mode",
    "accessibility.segment",
    "accessibility.activity",
    "demand.groups",
)
LISTS = ("export", "weekdays", "seeds")  # whose brackets may be left out
OTHER_TEXT = ("hydra.run.dir", "hydra.sweep.dir", "sweep", "baseline", "tensorboard")
NAME_LISTS = ("by", "runs", "accessibility.vehicles")
EDITED_NAMES = ("mode", "period", "origin", "destination", "into", "activity", "zone", "change")
HOST_TEXT = [f"hosts.{name}" for name in ("coordinator", *TLS_FILES, "peer_uri_prefix")]


def _escaped(name: str) -> str:
    """Percent-encoding with "$", which Hydra allows in a key. No part may begin with a digit."""
    name = re.sub(r"(?<=\.)[\d-]", lambda first: f"%{ord(first[0]):X}", quote(name, safe=""))
    return name.replace("%", "$")


def _quoted(path: str) -> str:
    expanded = str(Path.home() / path[2:]) if path.startswith("~/") else path
    return QuotedString(expanded, Quote.single).with_quotes()


def _names(value: str) -> str:
    """Quote a name, or each in a list, so that 4.10 and Umeå stay as they were typed."""
    if value in ("", "null") or re.search(
        r"""(^|[\[,]) *['"]|^(choice|range)\(|\] *, *\[""", value
    ):
        return value
    is_list = value[0] + value[-1] == "[]"
    parts = value[1:-1].split(",") if is_list else value.split(",")
    quoted = ",".join(_quoted(part.strip()) for part in parts if part.strip())
    return f"[{quoted}]" if is_list else quoted


def for_hydra(arguments: list[str]) -> list[str]:
    """Quote paths and escape names, since Hydra's grammar rejects accents, commas and brackets."""
    sweep = not {"-m", "--multirun", "hydra.mode=MULTIRUN"}.isdisjoint(arguments)
    if not sweep and any(re.match("experiment=(?!null$)", given) for given in arguments):
        # Hydra lets only the command line and the primary file choose the mode.
        sweep, arguments = True, ["hydra.mode=MULTIRUN", *arguments]
    lacks_sweep_folder = sweep and not any("hydra.sweep.dir=" in given for given in arguments)

    def rewrite(argument: str) -> str:
        key, equals, value = argument.partition("=")
        name = key.lstrip("+")
        if name.startswith("set."):
            return "++" + _escaped(name) + equals + value
        if name in LISTS and not value.startswith(("[", "'", '"')):
            return f"{key}=[{value}]"
        if name in NAME_LISTS and equals:
            return f"{key}={_names(value if value.startswith('[') else f'[{value}]')}"
        if name.startswith("edit."):
            has_names = name.rpartition(".")[2] in EDITED_NAMES
            return "++" + _escaped(name) + equals + (_names(value) if has_names else value)
        if name in ("hydra.run.dir", "hydra.sweep.dir") and not value:
            raise InputError(f"{name}: it is empty; name a folder")
        if name == "hydra.run.dir" and lacks_sweep_folder:
            key = "hydra.sweep.dir"
        is_grammar = value in ("", "null") or value.startswith(("'", '"', "choice("))
        if name not in (*SWEEPABLE_TEXT, *OTHER_TEXT, *HOST_TEXT) or is_grammar:
            return key + equals + value
        is_list = sweep and name in SWEEPABLE_TEXT and not Path(value).exists()
        return f"{key}=" + ",".join(map(_quoted, value.split(",") if is_list else [value]))

    return [rewrite(argument) for argument in arguments]


def explain(error: BaseException) -> str:
    """One line for an error of Hydra or OmegaConf."""
    if "${gpus}" in str(error):
        return "gpus: hydra/launcher=gpus needs their number, as in gpus=4"
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ConfigAttributeError | ConfigKeyError):
            owners = [kind for kind in LEARNERS.values() if kind.__name__ == cause.object_type_str]
            config = Config(learner=(owners or [LEARNERS["td"]])[0]())
            known = [name for name, _ in dotted(asdict(config))]
            problem = f"{config.learner.name} has no such" if owners else "unknown"
            return f"{cause.full_key}: {problem} setting.{suggestion(str(cause.full_key), known)}"
        if isinstance(cause, MissingConfigException) and cause.missing_cfg_file:
            group, _, name = cause.missing_cfg_file.partition("/")
            if group == "learner":
                return f"learner: unknown learner {name!r}.{suggestion(name, LEARNERS)}"
            if group == "experiment":
                return f"experiment: unknown sweep {name!r}.{suggestion(name, cause.options or [])}"
            if name.removeprefix("launcher/").startswith(("joblib", "submitit")):
                return 'hydra/launcher: its plugin is missing; pip install ".[launchers]"'
        if isinstance(cause, ValidationError):
            return f"{cause.full_key}: {str(cause).splitlines()[0]}"
        if isinstance(cause, OverrideParseException):
            return f"{cause.override!r} is not SETTING=VALUE; `ddcm --help` lists the settings"
        cause = cause.__cause__ or cause.__context__
    if sweep := re.match(r"Ambiguous value for argument ('.*')", str(error)):
        return f"{sweep[1]} lists several values; add -m to run one job for each"
    return " ".join(str(error).split("\n\n")[0].split())
