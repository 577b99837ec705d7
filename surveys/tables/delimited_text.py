"""Reads CSV and other delimited text as a `Table`."""

import csv
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from clevercsv.consistency import ConsistencyDetector
from clevercsv.dialect import SimpleDialect

from ..files.read_options import ReadOptions
from ..files.source_file import InvalidFileError, SourceFile, iterate_lines
from .table import HEADER_SEARCH_ROW_COUNT, Row, Table, build_table, find_header_row

_DIALECTS = [SimpleDialect(delimiter, '"', "") for delimiter in ",;\t|"]
_MAX_SAMPLE_LINE_LENGTH = 1000  # characters; the time to score a dialect grows with the sample
_CODE_FENCE = "```"


def read_delimited_table(source: SourceFile, read_options: ReadOptions) -> Table:
    with source.open_text() as text_file:
        lines = ("\n" if line.rstrip() == _CODE_FENCE else line for line in iterate_lines(source.path, text_file))
        leading_lines = list(islice(lines, HEADER_SEARCH_ROW_COUNT))
        sample = "".join(
            f"{text[:_MAX_SAMPLE_LINE_LENGTH]}\n" for line in leading_lines if (text := line.strip("\r\n"))
        )
        if not sample.strip():
            raise InvalidFileError(source.path, "the file is empty")
        scores = ConsistencyDetector().compute_consistency_scores(sample, _DIALECTS)
        delimiter = max(_DIALECTS, key=lambda dialect: scores[dialect].Q or 0).delimiter or ","
        leading_rows = [_split_line(line, delimiter) for line in leading_lines]
        header_index = find_header_row(leading_rows, read_options)
        body = _parse_rows(source.path, chain(leading_lines[header_index + 1 :], lines), delimiter, header_index + 1)
        return build_table(source.path, leading_rows[header_index], body)


def _split_line(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:  # a field exceeds the size limit, so this is not the header
        return []


def _parse_rows(path: Path, lines: Iterable[str], delimiter: str, skipped_line_count: int) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    row_number = skipped_line_count + 1
    try:
        for cells in reader:
            yield row_number, cells
            row_number = skipped_line_count + reader.line_num + 1
    except csv.Error as error:
        raise InvalidFileError(path, f"{error}: check for an unclosed quote", row_number) from None
