"""Regions that people have a name for, such as RMSNorm or rotary attention. They label a graph, and never change it."""
