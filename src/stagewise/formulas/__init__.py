"""Plain scalar formulas that every back end shares."""
