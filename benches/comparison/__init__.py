"""The comparison of datafusion-horizon with QuestDB, Polars, DuckDB and ClickHouse."""

QUESTDB_VERSION = "9.3.4"
