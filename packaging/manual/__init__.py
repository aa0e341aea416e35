"""Writes the reference pages from the source, and tells MkDocs how to build the site."""
