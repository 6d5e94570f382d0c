"""Spreadsheets in and out.

`files` turns bytes into rows, `cells` a cell into a value, and `lines` a table into the lines that
`loading` checks and records. `slips` doubts new items. `exports` writes CSV.
"""
