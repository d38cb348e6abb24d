"""The `compare` workflow: plan the arms, train each run, and write the results."""
