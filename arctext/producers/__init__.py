"""Producers: plugins that yield networks, and the run folders that keep what they yield."""

from arctext.producers.discovery import load, names
from arctext.producers.protocol import Producer
from arctext.producers.run import write_run
from arctext.runs.records import Record, StoredRecord, network_path, read_run

__all__ = ["Producer", "Record", "StoredRecord", "load", "names", "network_path", "read_run", "write_run"]
