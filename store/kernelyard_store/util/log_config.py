"""Configures JSON logging. Log records contain ids, passed as `extra`, and never code, output or tokens."""

import logging

from pythonjsonlogger.json import JsonFormatter


def configure_logging(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(
        JsonFormatter(["levelname", "name", "message"], rename_fields={"levelname": "level"}, timestamp=True)
    )
    # Below WARNING, libraries log URLs, headers and frames, which contain tokens and code.
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    for package in ("kernelyard_api", "kernelyard_operator", "kernelyard_store"):
        logging.getLogger(package).setLevel(level)
