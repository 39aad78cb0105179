"""The `paddlejax` command."""
