"""Structured logs, one line each, on standard error."""

import logging
import sys

import structlog
from structlog import processors


def configure(service: str, level: str, form: str) -> None:
    shared: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        processors.add_log_level,
        processors.TimeStamper(fmt="iso", key="time"),
        processors.format_exc_info,
    ]
    # Both renderers escape line breaks and control characters in what users wrote.
    render = (
        processors.JSONRenderer()
        if form == "json"
        else processors.KeyValueRenderer(key_order=["time", "level", "service", "event"])
    )
    structlog.contextvars.bind_contextvars(service=service)
    structlog.configure(
        processors=[*shared, render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    # Libraries log through the standard module. Their debug lines can hold request bodies.
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(processor=render, foreign_pre_chain=shared)
    )
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
