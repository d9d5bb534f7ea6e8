"""What a config may ask of Spark."""

import glob
import os
import shutil
from pathlib import Path

from stream_bayes.config.run import Config
from stream_bayes.errors import ConfigError, StateError
from stream_bayes.inputs.derive import ARRIVAL
from stream_bayes.pipeline.checkpoint import SPARK_FOLDER, how_to_start_afresh, read_checkpoint
from stream_bayes.pipeline.fingerprints import fingerprint
from stream_bayes.sinks.console import ConsoleSettings
from stream_bayes.sinks.file import FileSinkSettings
from stream_bayes.sources.base import SourceSettings
from stream_bayes.sources.file import FileSourceSettings
from stream_bayes.sources.generated import GeneratedSettings
from stream_bayes.sources.kafka import KafkaSourceSettings
from stream_bayes.storage.archive import CHECKPOINT_FILE
from stream_bayes.support.types import State


def streams(config: Config) -> bool:
    """Whether it runs as Structured Streaming, and not as one batch job."""
    return config.live or config.checkpoint is not None


def refuse_unsupported(config: Config) -> None:
    if config.models:
        raise ConfigError("Spark runs one `model`, and not `models`. Give each its own config.")
    reasons = [f"`{n}`: analyses run only in the embedded engine" for n in config.model.stages]
    if config.source_rules:
        reasons.append("`alerts`: rules on sources run only in the embedded engine")
    if config.model.unit or config.model.covariate:
        reasons.append("`unit` and `covariate`: a unit's rows would be on several executors")
    if config.model.split_on:
        reasons.append("`split_on`: several answers are counted only in the embedded engine")
    if config.expire_after:
        reasons.append("`expire_after`: it needs one clock for all keys")
    if config.model.count_per:
        reasons.append("`count_per`: it needs one clock for all keys")
    if config.model.time == ARRIVAL and config.live:
        reasons.append("the time of arrival: a repeated task would get another. Set `time`")
    if "checkpoint_every" in config.model_fields_set:
        reasons.append("`checkpoint_every`: Spark checkpoints each micro-batch")
    if config.start_from and streams(config):
        reasons.append("`start_from`: a stream's state comes only from Spark's own checkpoint")
    for name, source in config.sources.items():
        if reason := _objection(source, config):
            reasons.append(f"source {name!r}: {reason}")
    for sink in config.sinks:
        if sink.type not in ("file", "console"):
            reasons.append(f"the {sink.type} sink: only file and console sinks are supported")
        elif isinstance(sink, FileSinkSettings) and sink.to_standard_output:
            reasons.append("a file sink to standard output: executors write to files")
        elif isinstance(sink, FileSinkSettings) and sink.period:
            reasons.append("`every` as a duration: it needs one clock for all keys. Use a number")
        elif isinstance(sink, ConsoleSettings) and sink.every != 1:
            reasons.append("the console's `every`: the rows stay on the executors. Use a file sink")
    if reasons:
        listed = "".join(f"\n- {reason}" for reason in reasons)
        raise ConfigError(
            f"Spark cannot run this config. Change these, or remove `engine`:{listed}"
        )
    if folder := config.checkpoint:
        if (folder / CHECKPOINT_FILE).exists():
            raise StateError(f"{folder} is the embedded engine's checkpoint. Give Spark its own.")
        read_ledger(folder / SPARK_FOLDER, config)
    if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
        raise ConfigError("Spark needs Java 17 or later. Install it, or set JAVA_HOME.")


def read_ledger(folder: Path, config: Config) -> State | None:
    """Spark holds the state itself, so no part of it can be carried to a changed config."""
    ledger, ours = read_checkpoint(folder), fingerprint(config, config.model)
    if ledger and (changed := {name for name, _ in ledger["settings"].items() ^ ours.items()}):
        raise StateError(
            f"the checkpoint was made with another {', '.join(sorted(changed))}. "
            f"Undo the change to go on. {how_to_start_afresh(folder)}"
        )
    return ledger


def _objection(source: SourceSettings, config: Config) -> str | None:
    if source.source_column:
        return "`source_column`: put that column in `by`"
    if source.record:
        return "`record` needs the rows in one place and order"
    if isinstance(source, GeneratedSettings):
        return "made-up rows cannot be part of a stream" if streams(config) else None
    if isinstance(source, FileSourceSettings):
        if source.follow and not glob.has_magic(str(source.path)):
            return "Spark follows a folder of whole files, such as in/*.csv, not one that grows"
        if source.follow and source.start == "end" and config.save:
            return "`start: end` with `save`: the state cannot record the files passed over"
        if source.path.exists() and not (source.path.is_file() or source.path.is_dir()):
            return "executors cannot read a pipe or a device"
        return None
    if isinstance(source, KafkaSourceSettings):
        return "`group`: offsets are kept only in Spark's checkpoint" if source.group else None
    return f"executors cannot share a {source.type} source"
