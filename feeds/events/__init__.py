"""Alarms and notices, as other systems take them and as files hold them."""
