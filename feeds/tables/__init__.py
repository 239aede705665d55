"""Reports in rows and columns: CSV, Parquet and data frames."""
