"""docs/schema.md describes the tables that the migrations create."""

import re
from pathlib import Path

SCHEMA_PAGE = Path(__file__).parents[2] / "docs/schema.md"


async def test_the_page_lists_exactly_the_tables_in_the_database(db):
    tables_section = SCHEMA_PAGE.read_text().partition("\n## Tables\n")[2].partition("\n## ")[0]
    documented_tables = re.findall(r"^\| `(\w+)` \|", tables_section, re.MULTILINE)
    rows = await db.fetch_rows("select tablename from pg_tables where schemaname = current_schema()")

    assert sorted(documented_tables) == sorted(row["tablename"] for row in rows)
