"""Support for the tests. It stays out of the wheel."""
