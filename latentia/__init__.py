"""Latentia's command line, and its HTTP client in `latentia.client`."""
