"""Alarm events, and what is added to them: incidents and habits."""
