"""Cooperative sensing: who is transmitting, from spectral observations."""
