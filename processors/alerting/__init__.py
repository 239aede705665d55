"""Alarm events, and what is added to them: incidents, impact and severity."""
