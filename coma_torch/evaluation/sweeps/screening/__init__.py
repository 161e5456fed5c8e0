"""The CPU's short cut to the rank-1 decisions of linear recognizers."""
