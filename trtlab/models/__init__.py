"""Users' whole models: reading them, and lifting their nodes."""
