"""The parts of tree growing that every back end shares. None of them touches rows."""
