"""The search: a fold over the journal, and the choice of what to ask for next. It runs nothing itself."""
