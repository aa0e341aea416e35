"""The parts of ./dev. They run before any set-up, on Python 3.8 and its standard library."""
