"""Converts an HTML table, such as a DataFrame's, to Markdown.

markdownify is not used: it ignores `rowspan`, which puts the values of a MultiIndex frame in the wrong columns, and
it does not limit the size of its output.
"""

from html.parser import HTMLParser

_MAX_COLUMN_SPAN = 1000
_MAX_SPAN_DIGITS = 8
# Spans can expand short HTML into a very large table, so these limits apply after expansion.
_MAX_CELL_COUNT = 200_000
_MAX_CHARACTER_COUNT = 4 << 20
_CELL_TAGS = ("td", "th")
_ROW_BOUNDARY_TAGS = ("tr", "thead", "tbody", "tfoot", "table")
_LINE_BREAK_TAGS = ("br", "p", "div", "li")
_HIDDEN_TAGS = ("style", "script")


class _TableTooLargeError(Exception):
    pass


def _collapse_whitespace(chunks: list[str]) -> str:
    return " ".join("".join(chunks).split())


def _parse_span(value: str | None) -> int:
    return int(value) if value and value.isdecimal() and len(value) <= _MAX_SPAN_DIGITS else 1


class _TableParser(HTMLParser):
    """Collects rows of cell text. A merged cell's text is repeated in every position that the cell spans."""

    def __init__(self) -> None:
        super().__init__()
        self.table_count = 0
        self.header_rows: list[list[str]] = []
        self.body_rows: list[list[str]] = []
        # Text outside the cells, such as pandas' "100 rows x 3 columns".
        self.caption_chunks: list[str] = []
        self._cell_count = self._character_count = 0
        self._is_in_header = self._is_in_hidden_element = False
        self._row: list[str] = []
        self._cell_chunks: list[str] | None = None
        self._column_span = self._row_span = 1
        # By column index: the text of a cell in an earlier row, and the number of further rows that it spans.
        self._open_row_spans: dict[int, tuple[str, int]] = {}

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.table_count += tag == "table"
        # The end tags of cells and rows are optional in HTML, so a start tag also closes them.
        self._close_cell_or_row(tag)
        if tag in _LINE_BREAK_TAGS:
            self.handle_data(" ")
        self._is_in_header = tag == "thead" or (self._is_in_header and tag != "tbody")
        self._is_in_hidden_element |= tag in _HIDDEN_TAGS
        if tag in _CELL_TAGS:
            attributes = dict(attrs)
            self._cell_chunks = []
            self._column_span = min(_parse_span(attributes.get("colspan")), _MAX_COLUMN_SPAN)
            self._row_span = _parse_span(attributes.get("rowspan"))

    def handle_data(self, data: str) -> None:
        if not self._is_in_hidden_element:
            (self.caption_chunks if self._cell_chunks is None else self._cell_chunks).append(data)

    def handle_endtag(self, tag: str) -> None:
        self._close_cell_or_row(tag)
        self._is_in_header &= tag != "thead"
        self._is_in_hidden_element &= tag not in _HIDDEN_TAGS

    def _close_cell_or_row(self, tag: str) -> None:
        if tag in _CELL_TAGS:
            self._close_cell()
        elif tag in _ROW_BOUNDARY_TAGS:
            self._close_row()

    def _close_cell(self) -> None:
        if self._cell_chunks is not None:
            text = _collapse_whitespace(self._cell_chunks).replace("|", r"\|")
            self._cell_chunks = None
            for _ in range(self._column_span):
                self._append_spanned_cells()
                self._append_cell(text, self._row_span)

    def _close_row(self) -> None:
        self._close_cell()
        if self._row:
            self._append_spanned_cells()
            (self.header_rows if self._is_in_header else self.body_rows).append(self._row)
            self._row = []

    def _append_spanned_cells(self) -> None:
        """Fills the next columns of the current row for as long as cells of earlier rows span them."""
        while (open_span := self._open_row_spans.get(len(self._row), ("", 0)))[1] > 0:
            self._append_cell(*open_span)

    def _append_cell(self, text: str, row_span: int) -> None:
        self._cell_count += 1
        self._character_count += len(text)
        if self._cell_count > _MAX_CELL_COUNT or self._character_count > _MAX_CHARACTER_COUNT:
            raise _TableTooLargeError
        self._open_row_spans[len(self._row)] = (text, row_span - 1)
        self._row.append(text)


def convert_table_to_markdown(html: str) -> str | None:
    """Returns None unless `html` contains exactly one table, and that table is within the size limits."""
    parser = _TableParser()
    try:
        parser.feed(html)
        parser.close()
    except _TableTooLargeError:
        return None
    header_rows, body_rows = parser.header_rows, parser.body_rows
    if not header_rows:
        header_rows, body_rows = body_rows[:1], body_rows[1:]
    if parser.table_count != 1 or not header_rows:
        return None
    column_count = max(map(len, header_rows + body_rows))
    if column_count * (len(header_rows) + len(body_rows)) > _MAX_CELL_COUNT:
        return None
    # Markdown allows one header row, so the header cells of each column are joined.
    titles = [
        " ".join(row[index] for row in header_rows if index < len(row) and row[index]) for index in range(column_count)
    ]
    rows = (titles, ["---"] * column_count, *body_rows)
    lines = [f"| {' | '.join(row + [''] * (column_count - len(row)))} |" for row in rows]
    caption = _collapse_whitespace(parser.caption_chunks)
    return "\n".join([*lines, "", caption] if caption else lines)
