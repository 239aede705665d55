"""Topic declarations, message types and codecs."""
