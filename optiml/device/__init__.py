"""Running a workload on a GPU or on the emulator, behind one interface. Only worker processes use this."""
