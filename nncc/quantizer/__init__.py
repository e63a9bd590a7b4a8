"""Makes a float model an integer one, or narrows its weights alone."""
