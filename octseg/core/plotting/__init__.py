"""Colors, image grids and charts. This package does not depend on `Model`."""
