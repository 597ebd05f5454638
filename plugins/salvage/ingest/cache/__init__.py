"""Typed Parquet parts, each made once and kept by its content."""
