"""COD as Wang, Liao and Zhang published it."""
