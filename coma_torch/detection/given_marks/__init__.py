"""The check of the marks that a list gives: a glance at every row, a search in a few, and what is done about them."""
