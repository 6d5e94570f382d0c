"""Tells reads from writes. SQL that cannot be told to be a read counts as a write."""

import re
from functools import lru_cache

_PLAIN_WRITE = re.compile(r"(?:INSERT INTO|UPDATE|DELETE FROM) [\"`]?(\w+)")
# No part of the caller's work. A once record is part of it.
_BOOKKEEPING = ("django_distlock_fence", "django_distlock_waiting_call")

_QUOTED = r"""'[^']*'|"[^"]*"|`[^`]*`"""
_MYSQL_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`"""
_TOKEN = r"(?:{comment}|/\*(?!M?!).*?\*/)|({quoted}|[\w$.]+|\S)"
_TOKENS = {
    False: re.compile(_TOKEN.format(comment=r"--[^\n]*", quoted=_QUOTED), re.DOTALL),
    True: re.compile(_TOKEN.format(comment=r"(?:--\s|#)[^\n]*", quoted=_MYSQL_QUOTED), re.DOTALL),
}

_STARTS_OF_READS = frozenset(
    "SELECT WITH VALUES TABLE SHOW EXPLAIN SET PRAGMA BEGIN SAVEPOINT RELEASE ROLLBACK".split()  # noqa: SIM905
)
_WRITES = frozenset({"INSERT", "UPDATE", "DELETE", "MERGE", "INTO", "STATEMENT", "EXECUTE"})
_NAME = re.compile(r"[\w.\"`]")
# What may stand before a bracket in a read: keywords, types and built-in functions.
_HARMLESS = re.compile(
    r"""
    SELECT|FROM|WHERE|AND|OR|XOR|NOT|IN|ON|AS|BY|JOIN|USING|HAVING|EXISTS|ANY|ALL|SOME|DISTINCT
    |UNION|INTERSECT|EXCEPT|CASE|WHEN|THEN|ELSE|BETWEEN|I?LIKE|REGEXP|BINARY|OVER|FILTER|GROUP|ZONE
    |VALUES|ROW|ARRAY|LATERAL|MATERIALIZED|LIMIT|OFFSET|INTERVAL|(?:VAR)?CHAR|NUMERIC|DECIMAL
    |COUNT|SUM|AVG|MIN|MAX|(?:STDDEV|VAR)_(?:POP|SAMP)|(?:ARRAY|STRING)_AGG|GROUP_CONCAT|BOOL_\w+
    |ROW_NUMBER|(?:DENSE_|PERCENT_)?RANK|NTILE|LAG|LEAD|(?:FIRST|LAST|NTH|ANY)_VALUE|CUME_DIST
    |CAST|COALESCE|NULLIF|IFNULL|GREATEST|LEAST|ABS|CEIL(?:ING)?|FLOOR|ROUND|MOD|POWER|SQRT|SIGN
    |EXP|LN|LOG|RAND(?:OM)?|LOWER|UPPER|(?:CHAR_|ARRAY_)?LENGTH|CONCAT(?:_WS)?|[LR]?TRIM|[LR]PAD
    |LEFT|RIGHT|SUBSTR(?:ING)?|REPLACE|REPEAT|REVERSE|STRPOS|INSTR|MD5|UNACCENT|UNNEST|SIMILARITY
    |NOW|(?:STATEMENT|CURRENT|UTC|CLOCK)_TIMESTAMP|DATE(?:TIME|_TRUNC|_FORMAT)?|TIME|EXTRACT
    |STRFTIME|CONVERT_TZ|VERSION|(?:\w+_)?TO_TS(?:VECTOR|QUERY)|TS_(?:RANK|HEADLINE)|SETWEIGHT
    |(?:DJANGO|JSONB?|REGEXP|ST)_\w+
    """,
    re.VERBOSE,
)


def is_plain_write(sql: object) -> bool:
    """Whether it is surely a write of the caller's, as the ORM's are."""
    write = isinstance(sql, str) and _PLAIN_WRITE.match(sql)
    return bool(write and write[1] not in _BOOKKEEPING)


def is_work(sql: object, is_mysql: bool) -> bool:
    """Whether it may store something of the caller's."""
    if not isinstance(sql, str):
        return True
    return is_plain_write(sql) if _PLAIN_WRITE.match(sql) else not _is_read(sql, is_mysql)


@lru_cache(maxsize=256)
def _is_read(sql: str, is_mysql: bool) -> bool:
    tokens = [token for token in _TOKENS[is_mysql].findall(sql.upper()) if token]
    previous, has_begun = "", False
    for token in tokens:
        if token == ";":
            has_begun = False
        elif not has_begun:
            has_begun = token != "("
            if has_begun and token not in _STARTS_OF_READS:
                return False
        elif _may_write(previous, token):
            return False
        previous = token
    return True


def _may_write(previous: str, token: str) -> bool:
    if token == "(":
        return bool(_NAME.match(previous)) and not _HARMLESS.fullmatch(previous)
    if token in _WRITES:
        return previous not in ("FOR", "KEY")  # As in FOR NO KEY UPDATE.
    # PostgreSQL's other ways to quote, and MySQL's comments that run, could hide anything.
    is_escaped = previous == "E" and token.startswith("'")
    return is_escaped or token.startswith("$") or (previous, token) == ("/", "*")
