"""The run of an application: capture, a search for each target, and the confirmation of their winners together."""
