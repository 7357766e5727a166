"""What can be scanned: parameters, settings, drawn data, sampling and conditions."""
