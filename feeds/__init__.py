"""Readers of operators' formats, and writers of their alarm formats."""
