"""Driving a search: preparing its task, answering its requests, and keeping its journal."""
