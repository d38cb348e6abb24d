"""The content of `report.html` and `overlay.png`."""
