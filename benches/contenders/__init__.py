"""One module for each product, with a `measure` function that fills in a report."""
