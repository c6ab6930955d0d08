"""Running a user's commands, and watching what they ask of a GPU or of the emulator.

A small library in each of the command's processes (cupti.cpp or stand_in.cpp) reports over a socket to a worker, where
`recorder` decides what to keep. overlay.cpp keeps the command's writes away from the user's files.
"""
