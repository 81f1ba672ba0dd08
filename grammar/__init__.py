"""The ArcText grammar, installed as `arctext.grammar`."""
