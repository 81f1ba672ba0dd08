"""Searched cells: exact hashes for DARTS, NAS-Bench-101, NAS-Bench-201 and your own DAGs, and their networks."""

from arctext.cells.cell import Cell
from arctext.cells.custom import dag
from arctext.cells.nb101 import nasbench101
from arctext.cells.notation import parse

__all__ = ["Cell", "dag", "nasbench101", "parse"]
