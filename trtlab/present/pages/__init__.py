"""The HTML that the lab and the reports share, and the reports."""
