"""The Postgres storage layer: the schema, the database routines, and typed functions that call them."""
