"""`check`: all that a run could stumble over at its start, tried without writing anything."""

import gzip
import logging
from pathlib import Path

from stream_bayes.config.run import Config
from stream_bayes.errors import InputError
from stream_bayes.inputs.decode import Decoder
from stream_bayes.pipeline.carry import Carry
from stream_bayes.pipeline.checkpoint import state_to_resume
from stream_bayes.pipeline.handover import start_from
from stream_bayes.pipeline.plan import Plan
from stream_bayes.pipeline.reading import (
    make_derivation,
    make_extractor,
    stop_at_bad_row,
    try_first_rows,
)
from stream_bayes.pipeline.unused import no_row_used
from stream_bayes.sources.datasets import matching_files
from stream_bayes.sources.file import FileSourceSettings, explained

log = logging.getLogger(__name__)
_HEAD_BYTES = 1 << 20


def rehearse(plan: Plan) -> None:
    config = plan.config
    for model in plan.models.values():
        model.read_files()
    if not config.engine and (state := state_to_resume(config)):
        Carry(plan, state)  # it says what would start afresh
    elif config.start_from:
        start_from(config.start_from, plan)
    for name, source in config.sources.items():
        try_first_rows(config, name)
        if isinstance(source, FileSourceSettings) and source.follow:
            _try_followed(config, name, source)


def _try_followed(config: Config, name: str, source: FileSourceSettings) -> None:
    files = [path for path in matching_files(source.path).values() if path.is_file()]
    for path in sorted(files, key=lambda path: path.stat().st_mtime, reverse=True):
        with explained(path), (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            head = file.read(_HEAD_BYTES)
        if lines := head[: head.rfind(b"\n") + 1]:  # the last may be half written
            for model in config.each_model:
                _try_lines(config, name, model, lines, path)
            return
    log.warning("%s has no rows yet, so its columns were not checked.", source.path)


def _try_lines(config: Config, name: str, model: str, lines: bytes, path: Path) -> None:
    """A run would pass over bad rows, even if all of them are."""
    extractor = make_extractor(config, name, None, config.each_model[model])
    source = config.sources[name]
    assert isinstance(source, FileSourceSettings)
    derivation = make_derivation(config, name, extractor.needs)
    decoder = Decoder(source, derivation.needs, str(path))
    if not (batch := decoder.decode(lines, True)[0]):
        return
    decoder.require_fields()
    found = extractor.extract(derivation.apply(batch))
    stop_at_bad_row(config, name, found.refusals)
    if found.refusals and not len(found.frame):
        raise InputError(f"none of the first {found.read:,} rows can be used. {found.refusals[0]}")
    if found.read and not len(found.frame):
        log.warning("So far, %s", no_row_used({name: found.counts}, None, model))
